"""Reading a preset: a YAML file of the same fields as the flags."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from mpishbench import names, paths
from mpishbench.errors import InputError
from mpishbench.grid import Grid, listed
from mpishbench.recipe import Recipe
from mpishbench.spec import DATASETS, TEXTS

FIELDS = [name for name in Grid.model_fields | Recipe.model_fields if name not in ("settings", "network_settings")]
MAX_BYTES = 1 << 20


def built_in() -> dict[str, Path]:
    """The presets that come with the package: inside it in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "presets"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def known_fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Fields under their known names."""
    fields: dict[str, Any] = {}
    for typed, value in pairs:
        key = names.lookup(typed[:80], FIELDS, "setting")
        if key in fields:
            raise InputError(f"{key} is given twice")
        fields[key] = value
    return fields


class _Loader(yaml.BaseLoader):
    """Reads every scalar as text (YAML 1.1 would make `12:30` the number 750), and refuses repeats."""

    def construct_document(self, node: yaml.Node) -> Any:
        _limit_aliases(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"line {line}: a key must be a word")
            if key.value in seen:
                raise InputError(f"line {line}: {key.value[:80]} is given twice")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _limit_aliases(root: yaml.Node) -> None:
    """Aliases can unfold a few lines into gigabytes, so the limit on a file's size holds for what it unfolds to."""
    waiting, size = [root], 0
    while waiting:
        node = waiting.pop()
        size += 1 + len(node.value)
        if size > MAX_BYTES:
            raise InputError("its aliases unfold past the limit of 1 MB")
        if isinstance(node, yaml.MappingNode):
            waiting += [each for pair in node.value for each in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value


def read_preset(name: str | Path) -> dict[str, Any]:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a preset is a name or a path, not a {type(name).__name__}; an activation goes in act=")
    path = paths.typed(name, "the preset")
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"preset {name}: no such file")
        path = built_in()[names.lookup(str(name), built_in(), "preset")]
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"preset {name}: larger than the limit of 1 MB")
    try:
        content = yaml.load(path.read_bytes(), _Loader)
        if not isinstance(content, dict):
            raise InputError("expected lines of the form `key: value`")
        return _with_neighbours(path.parent, known_fields(content.items()))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = "; replace the file's non-breaking spaces" if b"\xc2\xa0" in path.read_bytes() else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"preset {name}, line {line}: {problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"preset {name}: {error.reason}; save it as UTF-8") from None
    except (yaml.YAMLError, InputError, RecursionError) as error:
        raise InputError(f"preset {name}: {' '.join(str(error).split())}") from None


def _with_neighbours(folder: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """A file that a preset names is looked for beside the preset first."""
    placed = dict(fields)
    if "dataset" in fields:
        placed["dataset"] = [_dataset_in(folder, each) for each in listed(fields["dataset"])]
    for key in fields.keys() & {"act", "baseline", "model"}:
        placed[key] = [_code_in(folder, each) for each in listed(fields[key])]
    if isinstance(figures := fields.get("figures"), list):
        placed["figures"] = [_with_neighbours(folder, each) if isinstance(each, dict) else each for each in figures]
    return placed


def _dataset_in(folder: Path, dataset: Any) -> Any:
    if not isinstance(dataset, str) or names.fold(dataset) in map(names.fold, DATASETS + TEXTS):
        return dataset
    return str(folder / dataset) if os.path.exists(folder / dataset) else dataset  # noqa: PTH110


def _code_in(folder: Path, asked: Any) -> Any:
    if isinstance(asked, dict):
        return asked | {"name": _code_in(folder, str(asked.get("name", "")))}
    file = names.split_options(asked)[0].rpartition(":")[0]
    return f"{folder}{os.sep}{asked}" if _is_code_in(folder, file) else asked


def _is_code_in(folder: Path, file: str) -> bool:
    return file.endswith(".py") and not Path(file).is_absolute() and os.path.exists(folder / file)  # noqa: PTH110
