"""Figures of functions, from sampled curves."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from mpishbench.report.style import legend, panels, styles

Curves = Mapping[str, tuple[str, Sequence[np.ndarray]]]  # a label's activation, and a curve for each panel


def draw(title: str, x: np.ndarray, curves: Curves, x_label: str, y_labels: Sequence[str]) -> Figure:
    figure, axes = panels(len(y_labels), across=3)
    style = styles({label: name for label, (name, _) in curves.items()})
    for index, panel in enumerate(axes):
        panel.axhline(0, color="#bbbbbb", linewidth=0.7)
        panel.axvline(0, color="#bbbbbb", linewidth=0.7)
        for label, (_, values) in curves.items():
            panel.plot(x, values[index], color=style[label]["color"], linestyle=style[label]["linestyle"])
        panel.set(xlabel=x_label, ylabel=y_labels[index])
    if title:
        figure.suptitle(title, size=10)
    legend(figure, {label: label for label in curves}, style, markers=False)
    return figure
