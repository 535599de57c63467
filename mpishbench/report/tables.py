"""What each table says."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mpishbench.analysis import costs, verdicts
from mpishbench.analysis.frames import CELL, HOLDS_WITHIN, act_order, cell_name, deepest_within
from mpishbench.analysis.results import Results
from mpishbench.report.sheet import Sheet


def number(value: float, form: str = ".2f", unit: str = "") -> str:
    return "" if pd.isna(value) else format(value, form).replace("-", "−") + unit


def interval(value: float, low: float, high: float, form: str = "+.2f") -> str:
    bounds = "" if pd.isna(low) or low == high else f" [{number(low, form)}, {number(high, form)}]"
    return number(value, form) + bounds


def accuracy(mean: float, std: float, n: int, diverged: int) -> str:
    value = number(mean) + ("" if pd.isna(std) else f" ± {std:.2f}")
    return ", ".join(filter(None, [value, f"{diverged} of {n + diverged} diverged" * bool(diverged)]))


def _across(title: str, corner: str, rows: list[tuple[str, Any]], order: list[str]) -> Sheet:
    """Activations across. The count of seeds is said once where it is the same everywhere."""
    counts = {row.n + row.diverged for _, row in rows} - {0}
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for name, row in rows:
        text = accuracy(row.mean, row.std, row.n, row.diverged) + f" ({row.n})" * (len(counts) > 1 and row.n > 0)
        troubles = [f"{count} {each}" for each in ("failed", "unfinished") if (count := getattr(row, each))]
        cells[name][row.act] = ", ".join(filter(None, [text, *troubles]))
    acts = [act for act in order if any(act in each for each in cells.values())]
    if counts == {1}:
        title += ", one seed"
    else:
        title += f", mean ± std over {counts.pop()} seeds" if len(counts) == 1 else ", mean ± std (seeds)"
    body = [[name, *(each.get(act, "–") for act in acts)] for name, each in cells.items()]
    return Sheet(title, [corner, *acts], body, splittable=True)


def accuracy_sheets(results: Results) -> Iterator[Sheet]:
    """For each data set, its models down; for each sweep, its depths down."""
    order, sweeps = act_order(results.runs), []
    models: dict[str, list[Any]] = defaultdict(list)
    for (dataset, model, setting), rows in results.summary.groupby(CELL, sort=False):
        if rows["depth"].nunique() > 1:
            body = [(str(row.depth), row) for row in rows.sort_values("depth", kind="stable").itertuples()]
            sheet = _across(f"{cell_name(dataset, model, setting)}: test accuracy (%)", "depth", body, order)
            ended = rows[rows["n"] + rows["diverged"] > 0]
            deepest, starts = deepest_within(ended), ended[ended["depth"] == ended["depth"].min()]
            sheet.rows.append(["holds to", *(str(deepest.get(act) or "–") for act in sheet.header[1:])])
            sheet.notes.append(
                f"holds to: the greatest depth that stays within {HOLDS_WITHIN} points of the shallowest."
            )
            behind = starts["act"][starts["mean"] < starts["mean"].max() - HOLDS_WITHIN]
            if fallen := [act for act in behind if deepest.get(act)]:
                sheet.notes.append(
                    f"Over {HOLDS_WITHIN} points behind from the start, so not comparable: {', '.join(fallen)}."
                )
            sweeps.append(sheet)
        else:
            name = cell_name("", model, setting, depth=rows["depth"].iloc[0]).strip()
            models[dataset] += [(name, row) for row in rows.itertuples()]
    for dataset, body in models.items():
        sheet = _across(f"{dataset}: test accuracy (%)", "model", body, order)
        recipes = results.runs.query("dataset == @dataset and setting == ''").drop_duplicates(["model", "recipe"])
        if recipes["recipe"].nunique() > 1:
            listed = (f"{row.model} has {row.recipe or 'the default'}" for row in recipes.itertuples())
            sheet.notes.append(f"The rows' recipes differ: {'; '.join(listed)}.")
        yield sheet
    yield from sweeps


def verdict_text(row: Any) -> str:
    if pd.notna(row.seeds_needed):
        return f"inconclusive ({row.seeds_needed} seeds)"
    if row.verdict:
        return str(row.verdict)
    return "too few seeds" if row.baseline_n else "baseline diverged" if row.baseline_diverged else "no baseline"


def verdict_sheets(table: pd.DataFrame, margin: float) -> Iterator[Sheet]:
    """Cell by cell, and then overall if there are several."""
    if table.empty:
        return
    baseline, rows, groups = table["baseline"].iloc[0], [], []
    for (dataset, model, setting, depths), cell in table.groupby([*CELL, "depths"], sort=False):
        first, body = next(cell.itertuples()), []
        if first.baseline_n or first.baseline_diverged:
            side = first.baseline_mean, first.baseline_std, first.baseline_n, first.baseline_diverged
            body.append([baseline, accuracy(*side), str(first.baseline_n), "", "", "baseline", ""])
        for row in cell.itertuples():
            p = "<0.001" if row.p_corrected < 0.001 else number(row.p_corrected, ".3f")
            score, difference = (
                accuracy(row.mean, row.std, row.n, row.diverged),
                interval(row.difference, row.low, row.high),
            )
            body.append([row.act, score, str(row.n), difference, p, verdict_text(row), number(row.cost, unit="×")])
        rows += body
        groups += [cell_name(dataset, model, setting, depth=depths)] * len(body)
    used = " or ".join(costs.SOURCES[each] for each in table["cost_from"].dropna().unique())
    notes = [
        "A verdict needs at least two seeds of each activation."
        if not table["p"].count()
        else f"Welch's test; p is Holm-corrected over {table['p'].count()} comparison(s). Equivalent: within "
        f"±{margin:g} points." + " In brackets: the seeds that would settle it." * bool(table["seeds_needed"].count()),
        f"Time is against the baseline's, from {used}."
        if used
        else "No time cost yet: run mpishbench timecost with these settings, on this device.",
    ]
    header = ["activation", "accuracy (%)", "n", "difference [95%]", "p", "verdict", "time"]
    yield Sheet(f"Against {baseline}", header, rows, notes, groups, left=(0, 1, 5))
    if len(table.drop_duplicates(CELL)) > 1:
        body = [
            [
                row.act,
                interval(row.difference, row.low, row.high),
                str(row.cells),
                tally(row),
                number(row.cost, unit="×"),
            ]
            for row in verdicts.overall(table).itertuples()
        ]
        header = ["activation", "average difference [95%]", "cells", "verdicts", "time"]
        covered = {frozenset(rows[[*CELL, "depths"]].itertuples(index=False)) for _, rows in table.groupby("act")}
        notes = ["The rows cover different cells or depths, so they can't be ranked."] * (len(covered) > 1)
        yield Sheet(f"Overall, against {baseline}", header, body, notes, left=(0, 3))


def tally(row: Any) -> str:
    return ", ".join(f"{count} {each}" for each in verdicts.VERDICTS if (count := getattr(row, each))) or "none"


def timing_groups(timecost: pd.DataFrame, by_reference: bool = False) -> Iterator[tuple[str, pd.DataFrame]]:
    """Timings that may stand side by side, with a heading that says what sets them apart."""
    forms = {"recipe": "{}", "processor": "{}", "threads": "{} thread(s)", "precision": "{}"}
    forms |= {"reference": "against {}"} if by_reference else {}
    extra = [key for key in forms if timecost.groupby("level")[key].nunique().max() > 1]
    for _, rows in timecost.groupby(["level", "subject", "dataset", "batch_size", *extra], sort=False, dropna=False):
        first = rows.iloc[0]
        name = f"{first.dataset} {first.subject}, batch {first.batch_size}" if first.level == "step" else first.subject
        yield ", ".join([name, *(forms[key].format(first[key]) for key in extra if first[key])]), rows


def timecost_sheets(timecost: pd.DataFrame) -> Iterator[Sheet]:
    titles = {"op": "The activation alone, forward and backward", "step": "A training step"}
    for level, timed in timecost.groupby("level", sort=False):
        shown = {"saved MB": "saved_mb", "peak MB": "peak_mb", "s/epoch*": "projected_epoch_seconds"}
        shown = {title: column for title, column in shown.items() if timed[column].notna().any()}
        body, groups = [], []
        for name, rows in timing_groups(timed, by_reference=True):
            for mode, alike in rows.groupby("mode", sort=False):
                for row in alike.itertuples():
                    ms = number(row.ms, ".3f" if row.ms < 10 else ".1f")
                    ratio = interval(row.ratio, row.ratio_low, row.ratio_high, ".2f")
                    rest = [number(getattr(row, column), ".1f") for column in shown.values()]
                    body.append([mode, row.act + " (ran eagerly)" * (row.kernels != mode), ms, ratio, *rest])
                    groups.append(name)
        machines = timed.drop_duplicates(["processor", "threads"])
        where = "; ".join(f"{row.processor}, {row.threads} thread(s)" for row in machines.itertuples())
        notes = [f"Medians on {where}. Ratios are to {' or '.join(timed['reference'].unique())}, in the same mode."]
        notes += ["* Projected from the step's time, without evaluation."] * (level == "step")
        header = ["mode", "activation", "ms", "ratio [95%]", *shown]
        yield Sheet(titles[level], header, body, notes, groups, left=(0, 1))


def gate_sheet(lines: pd.DataFrame) -> Sheet:
    rows = []
    for line in lines.sort_values("outcome", kind="stable").itertuples():
        form = ",.0f" if line.quantity in ("parameters", "saved bytes") else ".4g"
        unit = "" if line.quantity == "score" or pd.isna(line.change) else " %"
        change = interval(line.change, line.low, line.high, "+.1f" if unit else "+.2f") + unit
        values = f"{number(line.before, form)} → {number(line.after, form)}" if line.before != line.after else ""
        finding = line.reason or (f"{values}: {change}" if values else f"{number(line.after, form)}, unchanged")
        rows.append([line.outcome, line.name, line.quantity, finding])
    counts = lines["outcome"].value_counts()
    title = ", ".join(f"{counts.get(each, 0)} {each}" for each in ("fail", "inconclusive", "pass"))
    return Sheet(f"Check: {title}", ["outcome", "entry", "quantity", "change [95%]"], rows, left=(0, 1, 2, 3))
