"""From defaults, a preset and flags, in rising priority, to a validated grid."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mpishbench import names
from mpishbench.errors import InputError
from mpishbench.spec import DATASETS, Grid, Recipe, listed

DEFAULTS = {"dataset": "cifar10", "model": "squeezenet", "act": "relu,swish,mish,mpish"}
TIMECOST = {"model": "squeezenet,mobilenet"}  # the two that take under five minutes on two cores
FIELDS = [name for name in (*Grid.model_fields, *Recipe.model_fields) if name != "recipe"]
MAX_PRESET_BYTES = 1 << 20


def presets() -> dict[str, Path]:
    """The presets that come with the package: inside it in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "presets"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


class _Loader(yaml.BaseLoader):
    """Reads every scalar as text (YAML 1.1 would make `12:30` the number 750), and refuses repeats."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise InputError(f"line {key.start_mark.line + 1}: {key.value} is given twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_preset(name: str | Path) -> dict[str, Any]:
    path = Path(name).expanduser()
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"preset {name}: no such file")
        path = presets()[names.lookup(str(name), presets(), "preset")]
    if path.stat().st_size > MAX_PRESET_BYTES:
        raise InputError(f"preset {name}: larger than the limit of 1 MB")
    try:
        content = yaml.load(path.read_bytes(), _Loader)
        if not isinstance(content, dict):
            raise InputError("expected lines of the form `key: value`")
        _limit_aliases(content)
        fields = _spelled(content.items())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = "; replace the file's non-breaking spaces" * (b"\xc2\xa0" in path.read_bytes())
        raise InputError(f"preset {name}, line {line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, InputError, RecursionError) as error:
        raise InputError(f"preset {name}: {' '.join(str(error).split())}") from None
    return {key: _beside(path.parent, key, value) for key, value in fields.items()}


def _limit_aliases(content: Any) -> None:
    """Aliases of aliases can unfold a few lines into billions of values."""
    unfolded = [content]
    for each in unfolded:
        unfolded += each.values() if isinstance(each, dict) else each if isinstance(each, list) else ()
        if len(unfolded) > MAX_PRESET_BYTES:
            raise InputError("its aliases unfold past the limit of a million values")


def _beside(folder: Path, key: str, value: Any) -> Any:
    """A file that a preset names is looked for beside the preset first."""

    def placed(item: Any) -> Any:
        if isinstance(item, dict):
            return item | {"name": placed(str(item.get("name", "")))}
        file = names.split_options(item)[0].rpartition(":")[0] if key == "act" else item
        is_path = key == "dataset" or file.endswith(".py")
        here = is_path and names.fold(file) not in map(names.fold, DATASETS) and os.path.exists(folder / file)  # noqa: PTH110
        return str(folder / item) if here else item

    return [placed(each) for each in listed(value)] if key in ("dataset", "act") else value


def _spelled(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for typed, value in pairs:
        key = names.lookup(typed, FIELDS, "setting")
        if key in fields:
            raise InputError(f"{key} is given twice")
        fields[key] = value
    return fields


def assignments(texts: Iterable[str]) -> list[tuple[str, str]]:
    """The pairs of `--set key=value`."""
    pairs = []
    for text in texts:
        for part in text.split(",") if all("=" in each for each in text.split(",")) else [text]:
            key, equals, value = part.partition("=")
            if not equals:
                raise InputError(f"--set {part}: write key=value")
            pairs.append((key.strip(), value.strip()))
    return pairs


def make_grid(
    flags: Iterable[tuple[str, Any]],
    preset: str | Path | None = None,
    base: Mapping[str, Any] | None = None,
    drawing: bool = False,
) -> Grid:
    """Flags override the preset, which overrides the command's `base`. A flag that is None was not given."""
    given = [(key, value) for key, value in flags if value is not None]
    cluster = {key.partition(".")[2]: value for key, value in given if key.startswith("slurm.")}
    chosen = read_preset(preset) if preset else {}
    if chosen.keys() == {"figures"} and not drawing:
        raise InputError(f"the preset {preset} holds only figures: run mpishbench plot --preset {preset}")
    fields = {**DEFAULTS, **(base or {}), **chosen}
    fields |= _spelled((key, value) for key, value in given if not key.startswith("slurm."))
    if isinstance(fields.setdefault("slurm", {}), dict):
        fields["slurm"] = fields["slurm"] | cluster
    recipe = {key: fields.pop(key) for key in Recipe.model_fields if key in fields}
    for key in recipe.keys() & {"train_size", "test_size", "image_size"}:
        recipe[key] = None if str(recipe[key]).lower() in ("none", "null", "all") else recipe[key]
    try:
        return Grid(**fields, recipe=recipe)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        place = ".".join(part for part in first["loc"] if isinstance(part, str) and part != "recipe")
        if first["type"] != "value_error":
            message = f"{place}={str(first['input'])[:80]}: {message[0].lower()}{message[1:]}"
        raise InputError(message) from None
