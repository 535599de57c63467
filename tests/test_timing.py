"""The timer's logic, on a clock that the test controls."""

from types import SimpleNamespace

import made_up
import pytest
import torch

from mpishbench import machine
from mpishbench.activations.registry import resolve
from mpishbench.data.standard import Outline
from mpishbench.engine import timing
from mpishbench.spec import Recipe

CPU = torch.device("cpu")


def test_rounds_rotate_and_wait_for_an_asynchronous_device(monkeypatch):
    device, order = SimpleNamespace(now=0.0, queued=0.0), []

    def synchronize(_):
        device.now, device.queued = device.now + device.queued, 0

    def candidate(name, seconds):
        def call():
            order.append(name)
            device.queued += seconds

        return timing.Candidate(call, False, 0, 0)

    monkeypatch.setattr(timing, "synchronize", synchronize)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: device.now))
    candidates = [candidate("a", 1), candidate("b", 1), candidate("c", 3)]
    timing.interleave(candidates, 3, CPU, lambda round_: order.append(" "))
    assert "".join(order) == "abc abc bca cab"
    assert [each.samples_ms for each in candidates] == [[1000] * 3, [1000] * 3, [3000] * 3]


def test_drift_cancels_in_the_ratio_and_the_newest_timing_is_shown():
    drift = [1 + index / 10 for index in range(10)]
    calls = [made_up.timings({"relu": drift, "slow": [factor * each for each in drift]}) for factor in (9, 2)]
    table = made_up.results([], calls).timecost
    assert table.iloc[1][["ms", "ratio", "ratio_low", "ratio_high"]].tolist() == pytest.approx([2.9, 2, 2, 2])
    assert len(table) == 2


def test_the_batch_shrinks_to_fit_the_hungriest_activation(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 30e6)

    def batch(*acts):
        outline, recipe = Outline((3, 32, 32), 10, 1000, 1000), Recipe(fused=False)
        return timing.fitting_batch("convnet", [resolve(each, {}) for each in acts], outline, recipe, CPU, "float32")

    assert (batch("relu"), batch("relu", "mpish")) == (128, 32)
