"""The look that all figures share, and their files."""

import io
import math
import re
import textwrap
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Okabe and Ito's colours for the paper's four, and Paul Tol's for the rest. No palette keeps twelve
# colours apart for every eye, so dashes and markers differ too.
PAPER = {"relu": ("#000000", "o"), "swish": ("#E69F00", "s"), "mish": ("#0072B2", "^"), "mpish": ("#D55E00", "D")}
COLOURS = ["#117733", "#AA4499", "#88CCEE", "#999933", "#332288", "#44AA99", "#882255", "#888888", "#CC6677"]
DASHES, MARKERS = ["--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))], "vP*X<>ph8"
RC: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "legend.frameon": False,
    "text.parse_math": False,  # a label such as $x$ stays text
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "mpishbench",
}
Styles = Mapping[str, dict[str, Any]]


def styles(acts: Mapping[str, str]) -> Styles:
    """A style for each label, from its activation's name. It moves only if another has taken its colour."""
    found: dict[str, dict[str, Any]] = {
        name: {"color": colour, "marker": marker, "linestyle": "-"} for name, (colour, marker) in PAPER.items()
    }
    taken: set[int] = set()
    for name in sorted(set(acts.values()) - set(PAPER)):
        code, laps = zlib.crc32(name.encode()), len(taken) // len(COLOURS)
        free = (laps * len(COLOURS) + (code + step) % len(COLOURS) for step in range(len(COLOURS)))
        taken.add(slot := next(each for each in free if each not in taken))
        colour = slot % len(COLOURS)
        dash, marker = DASHES[(colour + laps) % len(DASHES)], MARKERS[(colour + 4 * laps) % len(MARKERS)]
        found[name] = {"color": COLOURS[colour], "marker": marker, "linestyle": dash}
    return {label: found[name] for label, name in acts.items()}


def wrap(text: str, width: int = 44) -> str:
    return textwrap.fill(text, width)


def panels(count: int, height: float = 2.7, across: int = 2) -> tuple[Figure, list[Axes]]:
    across = min(count, across)
    down = math.ceil(count / across)
    figure = Figure((max(5.4, 3.6 * across), height * down + 0.5 * (count == 1)), layout="constrained")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


def legend(figure: Figure, labels: Mapping[str, str], style: Styles, markers: bool = True) -> None:
    """The text for each label, under the panels, where it can cover nothing. The figure grows to make room."""
    texts = [wrap(text, 60) for text in labels.values()]
    longest = max(len(line) for text in texts for line in text.splitlines())
    across = max(1, min(len(labels), int(figure.get_figwidth() / (0.75 + 0.075 * longest))))
    plain: dict[str, Any] = {} if markers else {"marker": ""}
    handles = [Line2D([], [], **style[label] | plain) for label in labels]
    figure.legend(handles, texts, loc="outside lower center", ncols=across, handlelength=2.8)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(labels) / across) + 0.1)


def rendered(
    figures: Iterable[tuple[str, Figure]], formats: Sequence[str], dpi: int = 180
) -> Iterable[tuple[str, bytes]]:
    """File names and contents. `figures` must be lazy, so that they are drawn in our style."""
    used: set[str] = set()
    with matplotlib.rc_context(RC):
        for name, figure in figures:
            words = re.sub(r"[^\w.]+", "-", name.lower()).strip("-.")
            stem = base = words if len(words) <= 100 else f"{words[:91]}-{zlib.crc32(name.encode()):08x}"
            stem += f"-{sum(each.startswith(base) for each in used) + 1}" * (base in used)
            used.add(stem)
            for form in formats:
                buffer = io.BytesIO()
                figure.savefig(buffer, format=form, dpi=dpi)
                yield f"{stem}.{form}", buffer.getvalue()
