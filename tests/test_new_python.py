"""Users' code that has lazy imports, annotations that are never evaluated, and frozen dictionaries."""

from pathlib import Path

import pytest
import torch
from test_fusion_fidelity import Act, gate, train
from test_objects import defined, imported, resolved  # noqa: F401
from torch.testing import assert_close

import mpishbench
from mpishbench.activations.registry import resolve
from mpishbench.fusion.site import Fused, Unfusable
from mpishbench.fusion.state import python_state

SOURCE = """
from typing import TYPE_CHECKING
from torch import nn
lazy import parts
lazy import a_package_for_plots_that_is_not_installed
if TYPE_CHECKING:
    from torch import Tensor
    from elsewhere import Count

def act(x: Tensor) -> Tensor:
    return x.tanh() * parts.GAIN

class Act(nn.Module):
    def __init__(self, power: Count = 1, gain: float | Tensor = 1.0, shape: list[Count] = ()):
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return act(x)

def net(num_classes: Count):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 8), Act(), nn.Linear(8, num_classes))
"""


@pytest.mark.parametrize("name", ["act", "Act"])
def test_a_file_is_fused_and_its_first_call_changes_no_state(name):
    Path("parts.py").write_text("lazy from math import pi\ndef twice(x): return x * pi * 2 / pi\nGAIN = 2.0")
    Path("my.py").write_text(SOURCE.replace("x.tanh() * parts.GAIN", "parts.twice(x.tanh())"))
    module, x = resolve(f"my.py:{name}", {}).reload()(4), torch.randn(3, 4, requires_grad=True)
    before = python_state(module)
    assert_close(Fused(module)(x), 2 * x.tanh())
    assert python_state(module) == before


@pytest.mark.parametrize("name", ["act", "Act"])
def test_an_objects_digest_covers_what_it_imports_lazily(imported, name):  # noqa: F811
    Path("parts.py").write_text("GAIN = 2.0")
    with pytest.raises(ValueError, match=r"is not defined\): put it in a file"):  # cloudpickle evaluates annotations
        resolved(defined(SOURCE, name))
    source = SOURCE + "Tensor = Count = object"
    first = resolved(defined(source, name))
    __import__("parts").GAIN = 3.0
    second = resolved(defined(source, name))
    assert first.digest != second.digest
    assert_close([each(1)(torch.ones(1, 1)).item() for each in (first, second)], [1.5231884, 2.2847826])


def test_options_whose_annotations_are_undefined():
    Path("parts.py").write_text("GAIN = 2.0")
    Path("my.py").write_text(SOURCE)
    assert resolve("my.py:Act", {"power": 2, "gain": 2, "shape": [3]}).name == "my.py:Act:gain=2.0:power=2:shape=[3]"


def test_a_network_trains():
    Path("parts.py").write_text("GAIN = 2.0")
    Path("my.py").write_text(SOURCE)
    small = {"dataset": "fashion-sample", "train_size": 64, "test_size": 32, "epochs": 1, "seeds": 1, "device": "cpu"}
    runs = mpishbench.train(model="my.py:net", act="own,my.py:act", **small).runs
    assert list(zip(runs["status"], runs["kernels"], strict=True)) == [("done", "fused")] * 2


def test_a_parameter_read_through_a_frozendict_is_refused():
    """No stand-in can be put there while it is traced, so a kernel would hold the value and give it no gradient."""
    act = Act(lambda self, x: gate(x, self.table["p"]), lambda self: {"table": frozendict(p=self.p)})
    with pytest.raises(Unfusable, match="parameter or buffer"):
        train(act, Fused(act))
