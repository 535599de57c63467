"""The results folder: one folder a run, one file a `timecost` call, each file replaced atomically."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import IO, Any, Literal, TypeVar

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from mpishbench.errors import InputError
from mpishbench.spec import RunSpec

FORMAT = 1


def now() -> datetime:
    return datetime.now(timezone.utc)


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)
    format: Literal[1] = 1


class History(BaseModel):
    """One entry an epoch in each list. A loss that is not finite is stored as null."""

    train_loss: list[float | None] = []
    train_accuracy: list[float] = []
    test_loss: list[float | None] = []
    test_accuracy: list[float] = []
    seconds: list[float] = []


class Run(Stored):
    spec: RunSpec
    status: Literal["done", "diverged", "failed", "unfinished"] = "unfinished"
    started: datetime
    error: str | None = None
    parameters: int | None = None
    score: float | None = None
    setup_seconds: float = 0
    shared: bool = False
    threads: int | None = None
    kernels: Literal["fused", "eager"] | None = None
    step: Literal["captured", "ordinary"] | None = None
    notes: list[str] = []
    environment: dict[str, str] = {}
    history: History = History()

    @property
    def finished(self) -> bool:
        return self.status in ("done", "diverged")


class Learned(Stored):
    """What a run's activations learned: `values[name][epoch][site]`, where epoch 0 is the start."""

    values: dict[str, list[list[float | None]]] = {}


class Timing(BaseModel):
    """One candidate. Entries of a call with equal level, subject and mode were timed in the same rounds."""

    level: Literal["op", "step"]
    subject: str
    dataset: str | None = None
    batch_size: int | None = None
    act: str
    label: str
    act_digest: str
    mode: Literal["eager", "fused"]
    kernels: Literal["fused", "eager"]
    samples_ms: list[float]
    setup_seconds: float
    parameters: int
    saved_bytes: int
    peak_bytes: int | None = None
    steps_per_epoch: float | None = None


class Timings(Stored):
    started: datetime
    settings: dict[str, Any]
    threads: int
    environment: dict[str, str]
    entries: list[Timing]


class Records(Stored):
    """The content of one or more results folders, oldest first; also the shape of `results.json`."""

    runs: list[Run]
    timings: list[Timings]


Record = TypeVar("Record", bound=Stored)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file whole or not at all. The caller is the only writer of `path`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if partial.parent.is_dir():
            partial.unlink(missing_ok=True)


def write(path: Path, content: str | bytes | Stored) -> None:
    content = content.model_dump_json() if isinstance(content, Stored) else content
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def read(path: Path, kind: type[Record]) -> Record:
    try:
        return kind.model_validate(from_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf")))
    except ValueError as error:
        for fault in error.errors() if isinstance(error, ValidationError) else ():
            if fault["loc"] == ("format",):
                raise InputError(
                    f"{path} has results format {fault['input']}, and this release reads format {FORMAT}: "
                    "upgrade mpishbench, or use another folder"
                ) from None
        raise InputError(f"{path} is damaged or is not a results file: restore it or remove it") from None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, root: Path, spec: RunSpec) -> "RunFolder":
        words = f"{spec.dataset[:24]}-{spec.network[:24]}-{spec.act[:32]}-{spec.seed}"
        return cls(root / "runs" / f"{re.sub(r'[^a-z0-9]+', '-', words.lower()).strip('-')}-{spec.id}")

    record = property(lambda self: self.path / "run.json")
    learned = property(lambda self: self.path / "learned.json")
    checkpoint = property(lambda self: self.path / "checkpoint.pt")
    weights = property(lambda self: self.path / "weights.pt")

    def run(self) -> Run | None:
        return read(self.record, Run) if self.record.exists() else None

    def lock(self) -> FileLock:
        """Held by whoever writes here. The system releases it when the holder dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")


def add_timings(root: Path, timings: Timings) -> None:
    write(root / "timings" / f"{timings.started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}.json", timings)


def origin(source: Path) -> Path:
    """A folder that holds only its `results.json`, as a CI artifact may, stands for that file."""
    lone = (source / "results.json").is_file() and not (source / "runs").exists() and not (source / "timings").exists()
    return source / "results.json" if lone else source


def load(sources: Iterable[Path]) -> Records:
    """Read results folders or `results.json` files as one. Of a run's copies, the newest to end counts."""
    runs: list[Run] = []
    timings: list[Timings] = []
    for source in map(origin, sources):
        if source.is_file():
            exported = read(source, Records)
            runs += exported.runs
            timings += exported.timings
        else:
            runs += [read(path, Run) for path in source.glob("runs/*/run.json")]
            timings += [read(path, Timings) for path in source.glob("timings/[!.]*.json")]
    by_id = {run.spec.id: run for run in sorted(runs, key=lambda r: (r.status != "unfinished", r.started))}
    return Records(
        runs=sorted(by_id.values(), key=lambda run: run.started),
        timings=sorted({each.started: each for each in timings}.values(), key=lambda each: each.started),
    )


def require(sources: Iterable[Path]) -> Records:
    """Like `load`, for commands that have nothing to do without results."""
    sources = list(sources)
    for source in map(origin, sources):
        if not (source.is_file() or any(source.glob("runs/*/run.json")) or any(source.glob("timings/*.json"))):
            raise InputError(
                f"no results in {source}: run `mpishbench train --preset quick` or `mpishbench timecost` first"
            )
    return load(sources)
