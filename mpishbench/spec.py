"""Frozen, validated descriptions of a recipe, a grid and one run."""

import hashlib
import json
import os
import re
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from mpishbench import names
from mpishbench.errors import InputError

# Raise this when a change to the engine alters results, so that older runs are not reused.
REVISION = 1
MAX_RUNS = 20_000
DATASETS = ["cifar10", "cifar100", "mnist", "fashion-mnist", "fashion-sample"]
TRAINING_ONLY = {"epochs", "seeds", "schedule", "step_epochs", "step_factor", "test_size", "slurm"}
TIMING_ONLY = {"level", "mode", "rounds"}


def _word(value: Any) -> Any:
    return str(value).strip().lower()


def _switch(value: Any) -> Any:
    words = {"true": "on", "yes": "on", "false": "off", "no": "off", "none": "off"}
    return words.get(_word(value), _word(value))


def listed(value: Any) -> list[Any]:
    """Items from a list, a comma list, or a list of those. A path that holds a comma stays whole."""
    found: list[Any] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, dict):
            found.append(item)
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"expected a name or a path, not a {type(item).__name__}")
        else:
            file = re.sub(r"(?<=\.py):[^,]*$", "", text := str(item))
            found += [text] if os.path.exists(file) else names.split_list(text)  # noqa: PTH110
    return found


def _depths(value: Any) -> list[int]:
    return names.depths(",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value))


Word = BeforeValidator(_word)
Listed = BeforeValidator(listed)
Options = Annotated[dict[str, Annotated[Any, BeforeValidator(names.literal)]], Field(default_factory=dict)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Recipe(Frozen):
    """How a network is trained. The defaults are the paper's; changing one changes every run's key."""

    epochs: int = Field(100, ge=1, le=100_000)
    batch_size: int = Field(128, ge=2)
    lr: float = Field(0.001, gt=0)
    optimizer: Annotated[Literal["adam", "adamw", "sgd"], Word] = "adam"
    momentum: float = Field(0, ge=0, lt=1)
    weight_decay: float = Field(0, ge=0)
    schedule: Annotated[Literal["constant", "step", "cosine"], Word] = "constant"
    step_epochs: int = Field(80, ge=1)
    step_factor: float = Field(0.1, gt=0)
    augment: Annotated[Literal["auto", "on", "off", "crop", "flip"], BeforeValidator(_switch)] = "auto"
    normalize: bool = True
    precision: Annotated[Literal["auto", "float32", "tf32", "bf16"], Word] = "auto"
    train_size: int | None = Field(None, ge=2)
    test_size: int | None = Field(None, ge=1)
    image_size: int | None = Field(None, ge=1, le=1024)
    fused: bool = True

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> "Recipe":
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("momentum applies only with optimizer=sgd")
        if self.schedule != "step" and self.changes().keys() & {"step_epochs", "step_factor"}:
            raise ValueError("step_epochs and step_factor apply only with schedule=step")
        return self

    def changes(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class Override(Frozen):
    """Options that an activation takes on one data set, one model, or one pair of them."""

    dataset: str | None = None
    model: str | None = None
    options: Options


class Act(Frozen):
    name: str
    label: str | None = Field(None, min_length=1, max_length=80)
    options: Options
    overrides: tuple[Override, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if not isinstance(value, dict) or not isinstance(value.get("options", {}), dict):
            return value
        name, options = names.split_options(str(value.get("name", "")))
        return {**value, "name": name, "options": options | value.get("options", {})}


class Figure(Frozen):
    """One figure of function shapes: activations, range controls as (a, b, c), or both."""

    name: str = Field(pattern=r"^[\w-]+$")
    title: str = ""
    act: Annotated[tuple[Act, ...], Listed] = ()
    range_control: tuple[tuple[float, float, float], ...] = ()

    @model_validator(mode="after")
    def _has_curves(self) -> "Figure":
        if not (self.act or self.range_control):
            raise ValueError(f"the figure {self.name} needs act or range_control")
        return self


class Grid(Frozen):
    """Everything that flags and a preset can ask for."""

    dataset: Annotated[tuple[str, ...], Listed, Field(min_length=1)]
    model: Annotated[tuple[str, ...], Listed, Field(min_length=1)]
    act: Annotated[tuple[Act, ...], Listed, Field(min_length=1)]
    seeds: int = Field(5, ge=1)
    layers: Annotated[tuple[int, ...], BeforeValidator(_depths)] = ()
    level: Annotated[tuple[Annotated[Literal["op", "step"], Word], ...], Listed, Field(min_length=1)] = ("op", "step")
    mode: Annotated[tuple[Annotated[Literal["eager", "fused"], Word], ...], Listed, Field(min_length=1)] = (
        "eager",
        "fused",
    )
    preflight: bool = True
    rounds: int = Field(10, ge=10, le=10_000)
    recipe: Recipe = Recipe()
    slurm: Options
    figures: tuple[Figure, ...] = ()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class RunSpec(Frozen):
    """One run. It holds names and digests, never folders, so it means the same on any machine."""

    dataset: str
    model: str
    depth: int | None
    act: str
    label: str
    recipe: Recipe
    seed: int
    device: str
    precision: str
    augment: str
    data_digest: str
    act_digest: str
    revision: int
    suffix: str = ""  # of the data set's file

    @cached_property
    def key(self) -> str:
        """What was asked. `check` joins on it, across edits of the source."""
        return digest([self.dataset, self.model, self.depth, self.act, self.recipe.changes(), self.seed])

    @cached_property
    def conditions(self) -> dict[str, Any]:
        """What must be equal for two runs on one data set and model to be compared, with `auto` settled."""
        settled = {"precision": self.precision, "augment": self.augment, "device": self.device}
        return self.recipe.changes() | settled | {"data": self.data_digest, "engine": self.revision}

    @cached_property
    def id(self) -> str:
        """What decides the result. Reuse goes by it."""
        return digest([self.dataset, self.model, self.depth, self.act, self.act_digest, self.conditions, self.seed])

    @property
    def source(self) -> str:
        """The data set as `--dataset` takes it."""
        return self.dataset + self.suffix

    @property
    def network(self) -> str:
        return names.network(self.model, self.depth)

    @property
    def title(self) -> str:
        return f"{self.dataset} {self.network} {self.label} seed {self.seed}"
