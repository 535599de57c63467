"""Reading a folder of class folders. Decoded images are cached, so that only the first command pays."""

import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageOps

from mpishbench import machine, store
from mpishbench.data.images import Images, fit, labelled, place_in_class, require_room
from mpishbench.errors import InputError
from mpishbench.spec import REVISION, digest

SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
)
TRAIN, TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")
MAX_FILES, MAX_KEPT_SIDE, DEFAULT_SIDE, HELD_OUT = 2_000_000, 64, 32, 0.2


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def _folders(root: Path) -> list[Path]:
    return sorted(each for each in root.iterdir() if _visible(each.name) and each.is_dir())


def _listing(root: Path) -> list[tuple[str, str]]:
    """Each image under `root`, with its class. A class is the same however a system spells its accents."""
    found, seen = [], set()
    for folder in _folders(root):
        label = unicodedata.normalize("NFC", folder.name)
        for parent, folders, files in os.walk(folder, followlinks=True):
            folders[:] = filter(_visible, folders) if (real := os.path.realpath(parent)) not in seen else []
            if real not in seen:
                images = (each for each in files if _visible(each) and each.lower().endswith(SUFFIXES))
                found += [(label, f"{parent}{os.sep}{each}") for each in images]
            seen.add(real)
            if len(found) > MAX_FILES:
                raise InputError(f"{root} has more than the limit of {MAX_FILES:,} images: use a part of it")
    return sorted(found)


def read(root: Path, name: str, size: int | None) -> Images:
    children = {each.name.lower(): each for each in _folders(root)}
    train_root = next((children[each] for each in TRAIN if each in children), root)
    train = _listing(train_root)
    if not train:
        raise InputError(f"{train_root} has no images in class folders, such as {train_root / 'cat' / '1.png'}")
    # A test folder without class folders is unlabelled, as competitions give it, and is passed over.
    tests = (_listing(children[each]) for each in TEST if each in children and _folders(children[each]))
    test = next(filter(None, tests), [])
    if test and train_root == root:
        raise InputError(f"{root} has a test folder with classes in it, but no train folder")
    x = _cached([path for _, path in train + test], name, size)
    labels = np.array([label for label, _ in train + test])
    notes = [f"{name}: {len(x):,} images at {x.shape[2]}×{x.shape[1]}; --set image_size=N changes that"]
    held = np.arange(len(x)) >= len(train)
    if not test:
        places = place_in_class(labels)
        _, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
        held = (counts[index] > 1) & (places < np.maximum(HELD_OUT, 1 / counts[index]))
        notes.append(f"{name} has no test folder: {held.sum():,} images, a fifth of each class, are held out")
    return labelled(name, x[~held], labels[~held], x[held], labels[held], *notes)


def _cached(paths: list[str], name: str, size: int | None) -> np.ndarray:
    try:
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in map(os.stat, paths)]
    except OSError as error:
        raise InputError(f"cannot read the image {error.filename}: {error.strerror}") from None
    home = machine.cache() / "folders" / digest([os.path.realpath(os.path.commonpath(paths)), size])
    file = home / f"{digest([stamps, REVISION])}.npy"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        if file.exists():
            return np.load(file)
        x = _decode_all(paths, name, size)
        for stale in home.glob("*.npy"):
            stale.unlink()
        with store.replacing(file) as out:
            np.save(out, x)
    return x


def _decode_all(paths: list[str], name: str, size: int | None) -> np.ndarray:
    """Small images of one size keep it. The first of another size starts the work again at the default."""
    shape = _decode(paths[0], size).shape
    if not size and max(shape) > MAX_KEPT_SIDE:
        return _decode_all(paths, name, DEFAULT_SIDE)
    require_room(len(paths) * int(np.prod(shape)), name)
    x = np.empty((len(paths), *shape), np.uint8)

    def fill(start: int) -> bool:
        for index, path in enumerate(paths[start : start + 64], start):
            if (image := _decode(path, size)).shape != shape:
                return False
            x[index] = image
        return True

    # Threads gain only where decoding outweighs Python, which holds the lock while it opens a file.
    pool = ThreadPoolExecutor(machine.cores() if Path(paths[0]).stat().st_size > 20_000 else 1)
    try:
        alike = all(pool.map(fill, range(0, len(paths), 64)))
    finally:
        pool.shutdown(cancel_futures=True)
    if not alike:
        return _decode_all(paths, name, DEFAULT_SIDE)
    is_grey = all((each == each[..., :1]).all() for each in x)
    return np.ascontiguousarray(x[..., :1]) if is_grey else x


def _decode(path: str, size: int | None) -> np.ndarray:
    try:
        with Image.open(path) as file:
            if size:
                file.draft(None, (2 * size, 2 * size))  # a JPEG decodes at down to an eighth of its size
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):
                image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            image = image.convert("RGB")
            return fit(image, size) if size else np.asarray(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path} ({type(error).__name__}): convert or remove it") from None
