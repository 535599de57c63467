import json
from pathlib import Path

import made_up
import numpy as np
import pytest

from mpishbench.analysis import gate

SCORES = [90, 85, 80]
TIMES = {"relu": [1.0] * 10, "own": [2.0] * 10}


def outcomes(before, after):
    lines = gate.check(made_up.results(*before).records, made_up.results(*after).records)
    return {(line.name.split()[-1], line.quantity): (line.outcome, line.reason) for line in lines.itertuples()}


@pytest.mark.parametrize(
    "scores, fields, outcome, reason",
    [
        (SCORES, {"act_digest": "edited"}, "pass", ""),
        ([99, 94, 89.5], {}, "pass", ""),
        ([88, 83.1, 77.9], {}, "fail", ""),
        ([88, 85, 81], {}, "inconclusive", ""),
        ([90, 85], {}, "fail", "seed 2 missing"),
        ([90, None, 80], {}, "fail", "seed 1 diverged"),
        (SCORES, {"data_digest": "other"}, "fail", "seed 0, 1, 2 trained on other data"),
    ],
)
def test_scores_are_paired_by_seed(scores, fields, outcome, reason):
    found = outcomes([made_up.runs({"own": SCORES})], [made_up.runs({"own": scores}, **fields)])
    assert found["own", "score"] == (outcome, reason)


def test_one_seed_and_the_newest_run():
    before, worse = made_up.runs({"own": [90]}), made_up.runs({"own": [88.9]}, act_digest="new", parameters=101)
    assert outcomes([before], [before + worse]) == {("own", "score"): ("fail", ""), ("own", "parameters"): ("fail", "")}
    assert outcomes([before], [made_up.runs({"own": [89]})])["own", "score"][0] == "pass"
    assert outcomes([before], [made_up.runs({"other": [90]})])["results", "join"][0] == "fail"


@pytest.mark.parametrize(
    "after, failing",
    [
        (made_up.timings(TIMES), set()),
        (made_up.timings(TIMES | {"own": [1.0] * 10}, saved=10), set()),
        (made_up.timings(TIMES | {"own": [2.4] * 10}), {("own", "ratio")}),
        (made_up.timings({act: np.multiply(ms, 2) for act, ms in TIMES.items()}), {("own", "ms"), ("relu", "ms")}),
        (made_up.timings(TIMES, saved=1001), {("own", "saved bytes"), ("relu", "saved bytes")}),
        (made_up.timings(TIMES, processor="other"), {("own", "ms"), ("relu", "ms")}),
        (made_up.timings({"relu": TIMES["relu"]}), {("own", "ms")}),
    ],
)
def test_times(after, failing):
    found = outcomes([[], [made_up.timings(TIMES)]], [[], [after]])
    assert {key for key, (outcome, _) in found.items() if outcome != "pass"} == failing


@pytest.mark.parametrize("slowdown, low, high", [(1, 0, 0.01), (1.25, 0.95, 1)])
def test_the_gate_is_calibrated(slowdown, low, high):
    random = np.random.default_rng(0)

    def noisy(factor):
        return [], [made_up.timings({"relu": random.normal(1, 0.03, 10), "own": factor * random.normal(1, 0.03, 10)})]

    failed = [("fail", "") in outcomes(noisy(1), noisy(slowdown)).values() for _ in range(200)]
    assert low <= np.mean(failed) <= high


def test_the_command(command, monkeypatch):
    made_up.folder("base", made_up.runs({"a|b": SCORES}), [made_up.timings(TIMES)])
    made_up.folder("results", made_up.runs({"a|b": [88, 85, 81]}), [made_up.timings(TIMES)])
    made_up.folder("worse", made_up.runs({"a|b": [80, 75, 70]}))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("summary.md").write_text("earlier")
    assert command("check --baseline base --benchmark-json out").status == 0
    assert (
        Path("summary.md").read_text().startswith("earlier")
        and r"| inconclusive | toy net a\|b |" in Path("summary.md").read_text()
    )
    assert [each["value"] for each in json.loads(Path("out/smaller-is-better.json").read_text())] == [1, 2, 2]
    assert json.loads(Path("out/bigger-is-better.json").read_text())[0]["value"] == pytest.approx(254 / 3)
    statuses = [
        command(f"check {each}").status
        for each in ("--baseline base --strict", "worse --baseline base", "--baseline no")
    ]
    assert statuses == [1, 1, 2]
