"""What the figures draw, read back from their artists."""

from pathlib import Path

import made_up
import numpy as np
import pytest

from mpishbench.report import figures, style


def drawn(made, timed=()):
    return dict(figures.every(made_up.results(made, timed)))


def legend(figure):
    return [each.get_text() for each in figure.legends[0].get_texts()]


def lines(panel, act, marker):
    own = (each for each in panel.lines if each.get_color() == style.PAPER[act][0] and each.get_marker() == marker)
    return [each.get_xydata() for each in own]


def test_the_depth_line_breaks_where_a_seed_diverged():
    scores = {2: [90, 92], 4: [99, None], 6: [80, 82]}
    made = [run for d, each in scores.items() for run in made_up.runs({"mpish": each, "mish": [None]}, depth=d)]
    figure = drawn(made)["depth-toy net"]
    np.testing.assert_equal(lines(figure.axes[0], "mpish", "D"), [[[2, 91], [4, np.nan], [6, 81]]])
    assert [lines(figure.axes[0], act, "x")[0][:, 0].tolist() for act in ("mpish", "mish")] == [[4], [2, 4, 6]]
    assert legend(figure) == ["mish (3 of 3 diverged)", "mpish (1 of 6 diverged)"]


def test_a_diverged_run_stays_out_of_the_mean_and_in_sight():
    found = drawn(made_up.runs({"relu": [50, 52], "mish": [90, None]}))
    curves, cost = found["curves-toy"], found["accuracy-time-toy"]
    assert [each[:, 1].tolist() for each in lines(curves.axes[0], "mish", "")] == [[10, 90], [10, 10]]
    assert lines(curves.axes[0], "mish", "x")[0].tolist() == [[2, 10]]
    assert legend(curves) == legend(cost) == ["relu", "mish (1 of 2 diverged)"]
    assert [each.get_marker() for each in cost.axes[0].lines if each.get_markerfacecolor() == "white"] == ["^"]


def test_an_activation_at_one_depth_of_a_long_sweep_gets_a_panel():
    made = [made_up.run("relu", 0, 90, depth=depth) for depth in range(1, 11)] + [made_up.run("gelu", 0, 9, depth=5)]
    assert [each.get_title().split()[-1] for each in drawn(made)["accuracy-toy"].axes] == ["1", "4", "5", "7", "10"]


def test_an_activation_keeps_its_colour_across_overrides_and_labels():
    made = made_up.runs({"mpish": [1]}, label="Ours") + made_up.runs({"mpish:beta=0.1": [1]}, label="Ours", model="b")
    found = drawn(made, [made_up.timings({"mpish": [1] * 10})])
    assert {line.get_color() for panel in found["curves-toy"].axes for line in panel.lines} == {style.PAPER["mpish"][0]}
    assert found["timecost-step"].axes[0].patches[0].get_facecolor()[:3] == (0xD5 / 255, 0x5E / 255, 0)


def test_two_versions_of_a_source_differ_in_colour():
    made = [made_up.run("my.py:Act", 0, 1, act_digest=digest) for digest in ("aaaaaaaa", "bbbbbbbb")]
    assert len({line.get_color() for line in drawn(made)["curves-toy"].axes[0].lines}) == 2


def test_an_eager_fallback_is_not_drawn_as_fused():
    (panel,) = drawn([], [made_up.timings({"noisy": [1] * 10}, kernels="eager")])["timecost-step"].axes
    assert "to eager" in panel.get_yticklabels()[0].get_text() and panel.patches[0].get_facecolor() == (1, 1, 1, 1)


def test_shapes_lose_no_curve_and_no_file(command):
    Path("half.py").write_text("def act(x): return x.tanh().bfloat16()")
    Path("p.yaml").write_text("act: [{name: relu, label: A}, {name: 'half.py:act', label: A}]")
    text = Path(command("plot --preset p.yaml --format svg").out.strip()).read_text()
    assert "A (relu)" in text and "A (half.py:act)" in text
    many = ",".join(f"swish:beta={n}" for n in range(2, 20))
    assert command(f"plot --act {many}").out != command(f"plot --act {many},relu").out


@pytest.mark.parametrize(
    "line, cause",
    [
        ("plot --act relu --out figure.pdf", "--format pdf"),
        ("plot --preset p.yaml", "needs act or range_control"),
        ("train --preset paper-shapes", "mpishbench plot --preset paper-shapes"),
    ],
)
def test_a_figure_asked_for_wrongly_says_how(command, line, cause):
    Path("p.yaml").write_text("figures: [{name: a}]")
    outcome = command(line)
    assert outcome.status == 2 and cause in outcome.err


@pytest.mark.filterwarnings("error::UserWarning")
def test_runs_with_no_finite_loss_still_lay_out():
    made = [run for depth in (1, 2) for run in made_up.runs({"relu": [None], "mish": [None]}, depth=depth)]
    for run in made:
        run.history.train_loss = [None, None]
    assert len(list(style.rendered(figures.every(made_up.results(made)), ["png"], 20))) == 4
