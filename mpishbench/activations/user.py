"""Loading a user's activation from `file.py:Name` or `package.module:Name`. This runs their code."""

import ast
import codecs
import hashlib
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from mpishbench import names
from mpishbench.errors import InputError, describe

_loaded: dict[str, str] = {}  # a module that we imported, and the digest of the sources it came with


@dataclass(frozen=True)
class Loaded:
    target: Callable[..., Any]
    name: str  # without folders
    digest: str
    root: Path  # where the user's code lies, for pointing at a line of it


def load(reference: str) -> Loaded:
    where, _, attribute = reference.rpartition(":")
    if not attribute.isidentifier() or not where or reference.endswith(".py"):
        raise InputError(f"activation {reference}: write file.py:Name or package.module:Name")
    is_file = where.lower().endswith(".py")
    path = Path(where).expanduser().absolute()
    if is_file and not path.is_file():
        raise InputError(f"activation {reference}: no such file {where}")
    root = path.parent if is_file else Path.cwd()
    try:
        with _importing(root):
            if is_file:
                module, digest = _run_file(path)
            else:
                root, digest = _package(where)
                module = importlib.import_module(where)
    except SyntaxError as error:
        file = Path(error.filename or where).name
        raise InputError(f"{file}, line {error.lineno}: SyntaxError: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"activation {reference}: {describe(error, root)}") from None
    if not callable(getattr(module, attribute, None)):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        attribute = names.lookup(attribute, known, f"class or function in {path.name}:")
    return Loaded(getattr(module, attribute), f"{path.name if is_file else where}:{attribute}", digest, root)


@contextmanager
def _importing(folder: Path) -> Iterator[None]:
    """Import from `folder` too, and from source: a `.pyc` can't tell two edits within a second apart."""
    before = sys.pycache_prefix, sys.dont_write_bytecode
    sys.pycache_prefix, sys.dont_write_bytecode = os.devnull, True
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.pycache_prefix, sys.dont_write_bytecode = before


def _digest(sources: list[bytes]) -> str:
    # Without line ends and byte-order marks, so that a checkout on Windows is the same activation.
    bare = (each.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n") for each in sources)
    return hashlib.sha256(b"\0".join(bare)).hexdigest()[:16]


def _forget_if_edited(top: str, digest: str) -> None:
    if _loaded.get(top, digest) != digest and top not in ("mpishbench", "torch"):
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[name]
    _loaded[top] = digest


def _package(name: str) -> tuple[Path, str]:
    """A package's folder, and a digest of all its Python: any of it may shape the activation."""
    top = name.partition(".")[0]
    spec = PathFinder.find_spec(top) if top in _loaded else None  # what is loaded may be out of date
    spec = spec or importlib.util.find_spec(top)
    if spec is None:
        raise ModuleNotFoundError(f"no module named {top!r} is installed or in this folder")
    folders = [Path(each) for each in spec.submodule_search_locations or ()]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))] or [Path(str(spec.origin))]
    digest = _digest([file.read_bytes() for file in files if file.is_file()])
    _forget_if_edited(top, digest)
    return (folders[0] if folders else files[0].parent), digest


def _run_file(path: Path) -> tuple[types.ModuleType, str]:
    """Execute the very bytes that were hashed. The digest also covers the neighbours that it imports."""
    sources, neighbours, queue = {}, set(), [path]
    while queue:
        if (file := queue.pop()) in sources:
            continue
        sources[file] = file.read_bytes()
        for node in ast.walk(ast.parse(sources[file], str(file))):
            imported = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                imported = [node.module]
            for top in (each.partition(".")[0] for each in imported):
                if found := [*path.parent.glob(f"{top}.py"), *sorted(path.parent.glob(f"{top}/**/*.py"))]:
                    neighbours.add(top)
                    queue += found
    digest = _digest(list(sources.values()))
    for top in neighbours:
        _forget_if_edited(top, digest)
    module = types.ModuleType(f"mpishbench_user_{digest}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(sources[path], str(path), "exec", dont_inherit=True), vars(module))
    return module, digest
