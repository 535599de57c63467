import os
from pathlib import Path

import pytest
import torch

from mpishbench.activations import preflight
from mpishbench.activations.registry import resolve
from mpishbench.errors import InputError

WRONG_BACKWARD = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]
def act(x): return Square.apply(x)
"""


def load(source, name="act", **options):
    Path("my acts.py").write_text(f"import torch\n{source}")
    return resolve(f"my acts.py:{name}", options)


def test_a_function_with_options():
    act = load("def act(x, gain=1, shift: float = 0): return gain * x + shift", gain=2.5, shift=0)
    assert (act.name, act(4)(torch.ones(1)).item()) == ("my acts.py:act:gain=2.5", 2.5)


def test_a_class_gets_its_channel_count():
    source = """
class Act(torch.nn.PReLU):
    def __init__(self, num_features): super().__init__(num_features)
"""
    assert load(source, "Act")(7).weight.shape == (7,)


def test_a_class_that_takes_any_keyword():
    source = """
class Act(torch.nn.LeakyReLU):
    def __init__(self, **options): super().__init__(**options)
"""
    assert load(source, "Act", negative_slope=0.5)(7)(-torch.ones(1)).item() == -0.5


def test_an_installed_class_and_function():
    assert resolve("torch.nn:Hardtanh", {"max_val": 2})(1)(torch.tensor(5.0)).item() == 2
    assert resolve("torch:sin", {})(1)(torch.tensor(0.0)).item() == 0


@pytest.mark.parametrize("reference", ["main.py:act", "own.inner:act"])
def test_two_edits_in_one_second_are_both_seen(reference):
    Path("own").mkdir()
    Path("own/__init__.py").touch()
    Path("main.py").write_text("from own.inner import act")
    digests = set()
    for gain in 1, 2, 3:
        Path("own/inner.py").write_text(f"def act(x): return {gain} * x")
        os.utime("own/inner.py", (0, 0))
        act = resolve(reference, {})
        digests.add(act.digest)
        assert act(1)(torch.ones(1)).item() == gain
    assert len(digests) == 3


def test_a_file_saved_on_windows_is_the_same_activation():
    clean = load("def act(x):\n    return x\n")
    Path("my acts.py").write_bytes(b"\xef\xbb\xbf" + Path("my acts.py").read_bytes().replace(b"\n", b"\r\n"))
    assert resolve("my acts.py:act", {}).digest == clean.digest


@pytest.mark.parametrize(
    "source, fault",
    [
        ("def act(x:", r"my acts\.py, line 2: SyntaxError"),
        ("import absent", r"my acts\.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit", "SystemExit"),
        ("def actt(x): return x", "did you mean actt"),
        ("def act(x, k): return x", "needs the option k"),
        ("act = torch.nn.ReLU()", "name its class"),
        ("def act(x):\n    return x + y", r"my acts\.py, line 3: NameError"),
        ("def act(x): return x[:, :4]", r"turns the shape \(6, 8, 4, 4\) into \(6, 4, 4, 4\)"),
        ("def act(x): return x.double()", "into torch.float64"),
        ("def act(x): return x, x", "returns a tuple"),
        ("def act(x): return x.detach()", "no gradient"),
        ("def act(x): return x.sqrt()", "its value is nan at x = -"),
        ("def act(x): return x.sin() / x", "its value is nan at x = 0 "),
        ("def act(x): return x * (1 + x.exp()).log().tanh()", "its gradient is nan at x = 100 in float32"),
        (WRONG_BACKWARD, "its backward gives .* at x = "),
    ],
)
def test_a_fault_is_named(source, fault):
    with pytest.raises(InputError, match=fault):
        preflight.check(load(source), "float32")


def test_a_fault_that_shows_only_in_the_runs_precision():
    act = load("def act(x): return x / (x * 0 + 1.001 - 1)")
    preflight.check(act, "float32")
    with pytest.raises(InputError, match="in bfloat16"):
        preflight.check(act, "bf16")


@pytest.mark.parametrize(
    "source",
    [
        WRONG_BACKWARD.replace("return grad", "return 2 * grad"),
        WRONG_BACKWARD + "act.surrogate_gradient = True",
        "def act(x): return x.relu_()",
    ],
)
def test_sound_activations_pass(source):
    assert preflight.check(load(source), "bf16") is None
