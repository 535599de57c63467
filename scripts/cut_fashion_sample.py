"""Cut the embedded sample from Fashion-MNIST: the first 500 training and 200 test images of each class.

python scripts/cut_fashion_sample.py FOLDER_WITH_THE_FOUR_GZ_FILES
"""

import gzip
import sys
from pathlib import Path

import numpy as np

source, arrays = Path(sys.argv[1]), {}
for split, prefix, each in ("train", "train", 500), ("test", "t10k", 200):
    x = np.frombuffer(gzip.decompress((source / f"{prefix}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    y = np.frombuffer(gzip.decompress((source / f"{prefix}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    chosen = np.sort(np.concatenate([np.flatnonzero(y == label)[:each] for label in range(10)]))
    arrays |= {f"x_{split}": x.reshape(-1, 28, 28)[chosen], f"y_{split}": y[chosen]}
np.savez_compressed(Path(__file__).parents[1] / "mpishbench" / "data" / "fashion-sample.npz", **arrays)
