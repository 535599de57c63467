"""The figures that results have data for. Each function yields (name, figure)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mpishbench import store
from mpishbench.analysis import verdicts
from mpishbench.analysis.frames import CELL, act_order, cell_name
from mpishbench.analysis.results import Results
from mpishbench.report.style import Styles, legend, panels, styles, wrap
from mpishbench.report.tables import timing_groups

Figures = Iterator[tuple[str, Figure]]
Cells = list[tuple[str, pd.DataFrame]]
ACCURACY, PER_PAGE, DEPTHS_SHOWN = "Test accuracy (%)", 6, 4


def every(results: Results) -> Figures:
    runs, timecost = results.runs, results.timecost
    named = pd.concat([frame[["act", "act_spec"]] for frame in (runs, timecost)])
    style = styles(dict(zip(named["act"], named["act_spec"], strict=True)))
    for dataset, of_dataset in runs[runs["epochs"] > 0].groupby("dataset", sort=False):
        cells = _cells(of_dataset)
        yield from _depth(of_dataset, style)
        yield from _pages(f"accuracy-{dataset}", cells, partial(_dots, style=style), None)
        epochs = results.epochs.set_index("id")
        curves = [
            (title, epochs.loc[rows["id"]].merge(rows[["act", "act_spec"]].drop_duplicates())) for title, rows in cells
        ]
        for name, column, label in (
            ("curves", "test_accuracy", ACCURACY),
            ("loss", "train_loss", "Training loss (nats)"),
        ):
            yield from _pages(f"{name}-{dataset}", curves, _curves(column, label, style), style, markers=False)
        timed = [(title, costs) for title, rows in cells if not (costs := _costs(rows, timecost)).empty]
        yield from _pages(f"accuracy-time-{dataset}", timed, partial(_against_time, style=style), style)
        yield from _learned(results, cells)
    for level, rows in timecost.groupby("level", sort=False):
        yield from _pages(f"timecost-{level}", list(timing_groups(rows)), partial(_bars, style=style), None)


def _cells(runs: pd.DataFrame) -> Cells:
    """A panel for each model. A long sweep shows a few evenly spaced depths."""
    found = []
    for cell, rows in runs.groupby(CELL, sort=False):
        depths = list(rows.groupby("depth", dropna=False))
        shown = sorted(set(np.linspace(0, len(depths) - 1, DEPTHS_SHOWN).round().astype(int)))
        found += [(cell_name(*cell, depth=depths[index][0]), depths[index][1]) for index in shown]
    return found


def _pages(
    name: str, cells: Cells, draw: Callable[[Axes, pd.DataFrame], None], style: Styles | None, markers: bool = True
) -> Figures:
    """With a `style`, a legend names the activations; without, each has a row of its panel."""
    for start in range(0, len(cells), PER_PAGE):
        page = cells[start : start + PER_PAGE]
        most = max(rows["act"].nunique() * (2 if "mode" in rows else 1) for _, rows in page)
        longest = 0 if style else max(rows["act"].str.len().max() for _, rows in page)
        figure, axes = panels(len(page), 2.7 if style else 1.1 + 0.22 * most, across=1 if longest > 14 else 2)
        figure.set_figwidth(max(figure.get_figwidth(), 4.2 + 0.08 * longest))
        for panel, (title, rows) in zip(axes, page, strict=True):
            draw(panel, rows)
            panel.set_title(wrap(title, 44 if style else 34))
        if style:
            legend(figure, act_order(pd.concat([rows for _, rows in page])), style, markers)
        yield name + (f"-{start // PER_PAGE + 1}" if start else ""), figure


def _band(panel: Axes, rows: pd.DataFrame, x: str, y: str, line: dict[str, Any]) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    values = rows.groupby(x)[y].agg(["mean", "min", "max"])
    at = values.index.to_numpy(float)
    panel.plot(at, values["mean"], **line)
    panel.fill_between(at, values["min"], values["max"], color=line["color"], alpha=0.15, linewidth=0)
    panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _curves(column: str, label: str, style: Styles) -> Callable[[Axes, pd.DataFrame], None]:
    def draw(panel: Axes, epochs: pd.DataFrame) -> None:
        for act, rows in epochs.groupby("act"):
            _band(panel, rows, "epoch", column, style[act] | ({"marker": ""} if rows["epoch"].max() > 1 else {}))
        panel.set(xlabel="Epoch (band: range over seeds)", ylabel=label)

    return draw


def _depth(runs: pd.DataFrame, style: Styles) -> Figures:
    for cell, rows in runs.dropna(subset="score").groupby(CELL, sort=False):
        swept = rows[rows.groupby("act")["depth"].transform("nunique") > 1]
        if not swept.empty:
            figure, (panel,) = panels(1)
            for act, own in swept.groupby("act"):
                _band(panel, own, "depth", "score", style[act])
            if len(depths := swept["depth"].unique()) <= 10:
                panel.set_xticks(sorted(depths))
            panel.set(
                xlabel="Hidden layers (band: range over seeds)", ylabel=ACCURACY, title=wrap(cell_name(*cell), 70)
            )
            legend(figure, act_order(swept), style)
            yield f"depth-{cell_name(*cell)}", figure


def _name_rows(panel: Axes, labels: list[str]) -> None:
    panel.set_yticks(range(len(labels)), labels)
    panel.set_ylim(len(labels) - 0.4, -0.6)
    panel.grid(axis="y", visible=False)
    panel.xaxis.set_major_locator(MaxNLocator(4))


def _dots(panel: Axes, runs: pd.DataFrame, style: Styles) -> None:
    labels = []
    for place, act in enumerate(act_order(runs)):
        own, colour = runs[runs["act"] == act], style[act]["color"]
        scores, diverged = own["score"].dropna(), (own["status"] == "diverged").sum()
        spread = np.linspace(-0.25, 0.25, len(scores) + 2)[1:-1]
        panel.plot(scores, place + spread, color=colour, marker=style[act]["marker"], linestyle="", alpha=0.75)
        panel.plot([scores.mean()] * 2, [place - 0.35, place + 0.35], color=colour)
        labels.append(act + f" ({diverged} diverged)" * bool(diverged))
    _name_rows(panel, labels)
    panel.set_xlabel(f"{ACCURACY}\ndots: seeds; bar: mean")


def _costs(runs: pd.DataFrame, timecost: pd.DataFrame) -> pd.DataFrame:
    """The runs of one cell whose activations have a time cost, with that cost."""
    if not (runs["status"] == "done").any():
        return runs.iloc[:0]
    table = verdicts.compare(runs, timecost=timecost).dropna(subset="cost")
    costs = dict(zip(table["act"], table["cost"], strict=True)) | dict.fromkeys(table["baseline"], 1.0)
    baseline = next(iter(table["baseline"]), "")
    return runs.assign(cost=runs["act"].map(costs), baseline=baseline).dropna(subset=["cost", "score"])


def _against_time(panel: Axes, runs: pd.DataFrame, style: Styles) -> None:
    for act, own in runs.groupby("act"):
        mean, cost = own["score"].mean(), own["cost"].iloc[0]
        panel.plot([cost] * 2, [own["score"].min(), own["score"].max()], color=style[act]["color"], linewidth=0.8)
        panel.plot(cost, mean, markersize=6, **style[act])
    panel.xaxis.set_major_locator(MaxNLocator(5))
    panel.set(
        xlabel=wrap(f"Training time (× {runs['baseline'].iloc[0]})") + "\nlines: range over seeds", ylabel=ACCURACY
    )


def _bars(panel: Axes, timings: pd.DataFrame, style: Styles) -> None:
    for place, row in enumerate(timings.itertuples()):
        colour, filled = style[row.act]["color"], row.mode == "fused"
        panel.barh(place, row.ms, 0.7, color=colour if filled else "white", edgecolor=colour)
        panel.annotate(f"{row.ratio:.2f}×", (row.ms, place), (3, 0), textcoords="offset points", va="center", size=8)
    _name_rows(panel, [f"{row.act}, {row.mode}" for row in timings.itertuples()])
    panel.set(xlabel="Time (ms)", xlim=(0, 1.3 * timings["ms"].max()))


def _learned(results: Results, cells: Cells) -> Figures:
    """Mpish's α₁ and α₂, averaged over seeds: one line a site."""
    specs = {run.spec.id: run.spec for run in results.records.runs}
    for title, runs in cells:
        for act, own in runs[runs["status"] == "done"].groupby("act", sort=False):
            seeds = []
            for id_ in own["id"]:
                files = [store.RunFolder.of(source, specs[id_]).learned for source in results.sources]
                seeds += [store.read(file, store.Learned).values for file in files if file.is_file()][:1]
            if not seeds or not {"alpha1", "alpha2"} <= seeds[0].keys():
                continue
            figure, axes = panels(2)
            for panel, name, label in zip(axes, ("alpha1", "alpha2"), ("α₁", "α₂"), strict=True):
                by_site = np.array([each[name] for each in seeds], float).mean(0).T
                lines = LineCollection([np.c_[np.arange(len(each)), each] for each in by_site], linewidths=1)
                lines.set(array=np.arange(1, len(by_site) + 1), cmap="viridis")
                panel.add_collection(lines)
                panel.autoscale()
                panel.set(xlabel="Epoch", ylabel=label)
                panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            figure.colorbar(lines, ax=axes, label="Site, from the input", ticks=MaxNLocator(6, integer=True))
            figure.suptitle(wrap(f"{act} in {title}", 90), size=9)
            yield f"learned-{title}-{act}", figure
