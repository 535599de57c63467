"""What the runs can support: Welch's test against a baseline, with Holm's correction."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mpishbench import names
from mpishbench.analysis import costs
from mpishbench.analysis.frames import CELL, act_order
from mpishbench.analysis.intervals import combined, half_width
from mpishbench.errors import InputError

ALPHA, POWER, MARGIN = 0.05, 0.8, 0.5
VERDICTS = ["better", "equivalent", "inconclusive", "worse", "diverged"]
SIDE = ["n", "mean", "std", "diverged"]
COLUMNS = [*CELL, "depths", "act", "baseline", *SIDE, *(f"baseline_{each}" for each in SIDE), "cost", "cost_from"]


def choose_baseline(runs: pd.DataFrame, asked: str | None) -> str:
    """By label or by name. The default is ReLU, or else the first activation."""
    order = act_order(runs)
    if asked is None or asked in order:
        return asked or order[0]
    specs = dict(zip(runs["act"], runs["act_spec"], strict=True))
    typed = names.fold(asked.replace("\\", "/").rpartition("/")[2]).replace("silu", "swish")
    matches = [act for act in order if typed in (names.fold(act), names.fold(specs[act]))]
    if len(matches) > 1:
        raise InputError(f"the baseline {asked} has several versions; name one of {', '.join(matches)}")
    return matches[0] if matches else names.lookup(asked, order, "baseline")


def _side(runs: list[Any], depths: set[int]) -> tuple[int, float, float, int]:
    """A seed's value is its mean score over `depths`. A seed that lacks one of them does not count."""
    seeds = defaultdict(list)
    for run in runs:
        if run.depth in depths:
            seeds[run.seed].append(run.score)
    diverged = sum(bool(np.isnan(scores).any()) for scores in seeds.values())
    values = [sum(each) / len(each) for each in seeds.values() if len(each) == len(depths)]
    values = [each for each in values if not np.isnan(each)]
    spread = np.std(values, ddof=1) if len(values) > 1 else np.nan
    return len(values), np.mean(values) if values else np.nan, spread, diverged


def compare(
    runs: pd.DataFrame, baseline: str | None = None, margin: float = MARGIN, timed: costs.Timed | None = None
) -> pd.DataFrame:
    """One row for each cell and each activation other than the baseline. Differences are in points."""
    if not 0 <= margin <= 100:
        raise InputError(f"the margin runs from 0 to 100 points, not {margin}")
    ended = runs[runs["status"].isin(["done", "diverged"])]
    if ended.empty:
        raise InputError("no run has finished yet: run `mpishbench train` first")
    baseline, order = choose_baseline(ended, baseline), act_order(ended)
    cells: dict[Any, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for run in ended.fillna({"depth": 0, "threads": 0}).itertuples():
        cells[run.dataset, run.model, run.setting][run.act].append(run)
    rows = []
    for cell, acts in cells.items():
        theirs = acts.get(baseline, [])
        for act in (each for each in order if each in acts and each != baseline):
            own = {run.depth for run in acts[act]}
            depths = own & {run.depth for run in theirs}
            cost = costs.cost(acts[act], theirs, timed or {})
            shown = _depths(sorted(depths or own))
            rows.append((*cell, shown, act, baseline, *_side(acts[act], depths or own), *_side(theirs, depths), *cost))
    return _judge(pd.DataFrame(rows, columns=COLUMNS), margin)


def _depths(depths: list[int]) -> str:
    steps = set(np.diff(depths))
    if len(depths) > 2 and len(steps) == 1:
        return f"{depths[0]}:{depths[-1]}" + ("" if steps == {1} else f":{steps.pop()}")
    return ",".join(str(each) for each in depths if each)


def holm(p: np.ndarray) -> np.ndarray:
    """Corrected p-values. NaN is no test: it stays, and is not counted."""
    order = np.argsort(p)
    count, corrected = np.isfinite(p).sum(), np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * (count - np.arange(len(p))))
    return np.minimum(corrected, 1)


def seeds_needed(gap: np.ndarray, spread: np.ndarray, alpha: float) -> np.ndarray:
    """Seeds of each activation that find `gap` with 80% power, counted up from the normal approximation."""
    effect = gap / np.maximum(spread, 1e-3 * gap)
    n = np.maximum(2, np.ceil(2 * ((stats.norm.isf(alpha / 2) + stats.norm.ppf(POWER)) / effect) ** 2))
    for _ in range(30):
        short = stats.nct.sf(stats.t.isf(alpha / 2, 2 * n - 2), 2 * n - 2, effect * np.sqrt(n / 2)) < POWER
        if not short.any():
            break
        n += short
    return n


def _judge(table: pd.DataFrame, margin: float) -> pd.DataFrame:
    n, mean, std, diverged = (table[each].to_numpy(float) for each in SIDE)
    base_n, base_mean, base_std, base_diverged = (table[f"baseline_{each}"].to_numpy(float) for each in SIDE)
    difference = mean - base_mean
    with np.errstate(invalid="ignore", divide="ignore"):
        error, freedom = combined([std**2 / n, base_std**2 / base_n], [n - 1, base_n - 1])
        p = stats.ttest_ind_from_stats(mean, std, n, base_mean, base_std, base_n, equal_var=False).pvalue
        p = np.where(np.isnan(error), np.nan, np.where((error == 0) & (difference == 0), 1, p))
        corrected, half = holm(p), half_width(error, freedom)
        # Survivors flatter an activation, so neither side wins or draws on them.
        verdict = np.select(
            [
                (n == 0) & (diverged > 0),
                np.isnan(p),
                (abs(difference) + half_width(error, freedom, 0.9) < margin) & (diverged + base_diverged == 0),
                (corrected < ALPHA) & (difference > 0) & (diverged == 0),
                (corrected < ALPHA) & (difference < 0) & (base_diverged == 0),
            ],
            ["diverged", "", "equivalent", "better", "worse"],
            "inconclusive",
        )
    gap, seeds = np.maximum(abs(difference), margin), np.full(len(table), np.nan)
    if (open_ := (verdict == "inconclusive") & (diverged + base_diverged == 0) & (gap > 0)).any():
        spread = np.sqrt((std**2 + base_std**2) / 2)
        needed = seeds_needed(gap[open_], spread[open_], ALPHA / np.isfinite(p).sum())
        seeds[open_] = np.maximum(needed, np.minimum(n, base_n)[open_] + 1)
    return table.assign(
        difference=difference,
        low=difference - half,
        high=difference + half,
        error=error,
        freedom=freedom,
        p=p,
        p_corrected=corrected,
        verdict=verdict,
        seeds_needed=pd.Series(seeds, dtype="Int64"),
    )


def overall(verdicts: pd.DataFrame) -> pd.DataFrame:
    """One row an activation: its average difference over the cells with no divergence, and its verdicts.

    The interval covers the seeds' noise in these cells. It says nothing of other data sets or models.
    """
    rows = []
    for act, cells in verdicts.groupby("act", sort=False):
        whole = cells[cells["difference"].notna() & (cells["diverged"] + cells["baseline_diverged"] == 0)]
        whole = whole.dropna(subset="error") if whole["error"].notna().any() else whole
        average = whole["difference"].mean()
        half = half_width(*combined(whole["error"] ** 2, whole["freedom"])) / len(whole) if len(whole) else np.nan
        counts = [(cells["verdict"] == each).sum() for each in VERDICTS]
        cost = np.exp(np.log(cells["cost"].astype(float)).mean())
        rows.append((act, len(whole), average, average - half, average + half, *counts, cost))
    return pd.DataFrame(rows, columns=["act", "cells", "difference", "low", "high", *VERDICTS, "cost"])
