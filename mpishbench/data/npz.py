"""Reading an `.npz`, in the forms that people save. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from mpishbench.data.images import Images, labelled, require_room
from mpishbench.errors import InputError
from mpishbench.names import fold

WORDS = {"x": ("x", "images", "data"), "y": ("y", "labels", "targets")}
SPLITS = {"train": ("train",), "test": ("test", "val", "valid")}


def read(path: Path, name: str) -> Images:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(each.file_size for each in archive.infolist())
        require_room(size, path.name, "save fewer or smaller images, as uint8")
        with np.load(path, allow_pickle=False) as file:
            x_train, y_train, x_test, y_test = (_array(file, kind, split) for split in SPLITS for kind in WORDS)
        x_train, x_test = _bytes(_channels_last(x_train, "x_train"), _channels_last(x_test, "x_test"))
        y_train, y_test = _labels(y_train, len(x_train), "y_train"), _labels(y_test, len(x_test), "y_test")
        if x_train.shape[1:] != x_test.shape[1:]:
            raise InputError(f"training images are {x_train.shape[1:]}, but test images are {x_test.shape[1:]}")
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(f"{path} is damaged, or is not an .npz file") from None
    except (ValueError, OSError, MemoryError) as error:
        raise InputError(f"{path}: {error}") from None
    return labelled(name, x_train, y_train, x_test, y_test)


def _array(file: np.lib.npyio.NpzFile, kind: str, split: str) -> np.ndarray:
    present = {fold(key): key for key in file.files}
    spellings = [each for part in SPLITS[split] for word in WORDS[kind] for each in (word + part, part + word)]
    if (key := next((present[each] for each in spellings if each in present), None)) is None:
        raise InputError(f"no array {kind}_{split}; it has {', '.join(file.files) or 'none'}")
    try:
        array = file[key]
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise InputError(f"{key} holds Python objects; save it with .astype(str) or as numbers") from None
    if not isinstance(array, np.ndarray) or not array.size:
        raise InputError(f"{key} is empty, or is not an array")
    return array


def _channels_last(x: np.ndarray, key: str) -> np.ndarray:
    if x.ndim == 2 and math.isqrt(x.shape[1]) ** 2 == x.shape[1]:
        x = x.reshape(len(x), math.isqrt(x.shape[1]), -1)
    if x.ndim == 3:
        return x[..., None]
    if x.ndim == 4 and x.shape[1] != x.shape[3] and min(x.shape[1], x.shape[3]) <= 4:
        return x if x.shape[3] < x.shape[1] else x.transpose(0, 2, 3, 1)
    if x.ndim == 4 and x.shape[1] == x.shape[3] and x.shape[3] == 1:
        return x
    raise InputError(f"{key} has the shape {x.shape}; save it as N×H×W or N×H×W×C, with 1 to 4 channels")


def _bytes(*splits: np.ndarray) -> list[np.ndarray]:
    """Both splits as uint8, on one scale."""
    if any(x.dtype.kind not in "buif" for x in splits):
        raise InputError("the images are not numbers")
    if all(x.dtype == np.uint8 for x in splits):
        return [np.ascontiguousarray(x) for x in splits]
    ranges = [(float(x.min()), float(x.max())) for x in splits]
    if not np.isfinite(ranges).all():
        raise InputError("the images hold NaN or infinite values")
    low, high = min(each[0] for each in ranges), max(each[1] for each in ranges)
    if high > 16 and any(each[1] <= 1 for each in ranges):
        raise InputError(f"training pixels reach {ranges[0][1]:g} and test pixels {ranges[1][1]:g}; use one scale")
    scales = [(0, 1), (-1, 1), (0, 255)] + [(0, 65535)] * (splits[0].dtype == np.uint16 and high > 4095)
    fitting = [(first, last) for first, last in scales if first - 1e-3 <= low and high <= last + 1e-3]
    whole = all((x[:100] == np.rint(x[:100].astype(np.float32))).all() for x in splits)
    if not fitting or (fitting[0] == (0, 255) and high < 16 and not whole):
        raise InputError(f"pixels run from {low:g} to {high:g}; save them as 0 to 255, 0 to 1 or -1 to 1")
    first, last = fitting[0]
    converted = [np.empty(x.shape, np.uint8) for x in splits]
    for x, out in zip(splits, converted, strict=True):
        for start in range(0, len(x), 256):
            part = x[start : start + 256].astype(np.float32)
            out[start : start + 256] = np.rint((part - first) * (255 / (last - first))).clip(0, 255)
    return converted


def _labels(y: np.ndarray, count: int, key: str) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] > 1 and len(y) == count:
        if y.dtype.kind not in "buif" or not (((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all()):
            raise InputError(f"{key} has several labels for an image; it needs one each, or one-hot rows")
        y = y.argmax(1)
    if y.size != count:
        raise InputError(f"{key} has {y.size} labels for {count} images")
    y = y.reshape(-1)
    if y.dtype.kind in "SU":
        y = np.char.strip(np.char.decode(y) if y.dtype.kind == "S" else y)
        return y.astype(np.int64) if np.char.isdecimal(y).all() else y
    if y.dtype.kind not in "buif" or not (np.isfinite(y).all() and (y == np.rint(y.astype(float))).all()):
        raise InputError(f"{key} must hold whole numbers or names")
    return y.astype(np.int64)
