"""Experiments from Python. These run the same code as the commands of the same names."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from mpishbench import settings, store
from mpishbench.analysis import verdicts
from mpishbench.analysis.results import Results
from mpishbench.errors import InputError

__all__ = ["Results", "compare", "depth_sweep", "load", "timecost", "train"]


def train(preset: str | Path | None = None, **fields: Any) -> Results:
    """Train the runs of a grid that are missing, and return all of that grid's runs, with the folder's timings.

    `fields` are those of a preset (`dataset`, `model`, `act`, `seeds`, `epochs`, `lr`, ...), and
    `out`, `device`, `data_dir`, `fresh`, `checkpoint_every`, `keep_weights`, `jobs`, `threads`,
    `shard` and `quiet`. Training happens in worker processes, so this one is left as it was.
    A run that fails is a row with the status "failed".
    """
    return _train(preset, fields, {})


def depth_sweep(preset: str | Path | None = None, **fields: Any) -> Results:
    """`train`, starting from the paper's depth experiment. `layers` is "12:30", a range or a list."""
    return _train(preset, fields, settings.read_preset("paper-depth"))


def _train(preset: str | Path | None, fields: dict[str, Any], base: dict[str, Any]) -> Results:
    from mpishbench.launch.grid import Launch, Options

    own = {each.name for each in dataclasses.fields(Options)} - {"slurm"}
    options = Options(**{name: fields.pop(name) for name in own & fields.keys()})
    return Launch(settings.make_grid(fields.items(), preset, base), options).run()


def timecost(
    preset: str | Path | None = None,
    *,
    out: str | Path = "results",
    device: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
    **fields: Any,
) -> Results:
    """Time activations, and return this call's timings. `fields` are those of a preset."""
    from mpishbench.launch.timecost import run

    grid = settings.make_grid(fields.items(), preset, settings.TIMECOST)
    results, failures = run(grid, Path(out).expanduser(), device, threads, quiet)
    for failure in failures:
        warnings.warn(failure, stacklevel=2)
    return results


def load(*folders: str | Path) -> Results:
    """Read results folders or `results.json` files as one. The default is `results`."""
    sources = tuple(Path(each).expanduser() for each in folders or ["results"])
    return Results(store.require(sources), sources)


def compare(
    results: Results | str | Path = "results",
    baseline: str | None = None,
    margin: float = verdicts.MARGIN,
    overall: bool = False,
) -> pd.DataFrame:
    """Verdicts against a baseline: one row for each cell and activation, or each activation if `overall`."""
    results = results if isinstance(results, Results) else load(results)
    table = verdicts.compare(results.runs, baseline, margin, results.timed)
    if table.empty:
        raise InputError("the results hold only one activation: train another to compare it with")
    return verdicts.overall(table) if overall else table
