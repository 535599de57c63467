"""The faster forms that kernels have for torch's functions, against torch's own in float64."""

import math
import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from mpishbench import Mpish
from mpishbench.fusion import cpu_code
from mpishbench.fusion.site import Fused

on_x86 = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="tuned for x86")
ENDS = [torch.nan, -torch.inf, -1e30, -200, -80, -2, -1, -0.0, 0, 0.5, 1, 2, 80, 89, 1e30, torch.inf]


class Act(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Power(nn.Module):
    def __init__(self):
        super().__init__()
        self.p = nn.Parameter(torch.tensor(1.0))

    def forward(self, x):
        return x**self.p


def typed_mish(x):
    return x * torch.tanh(F.softplus(x))


def tanh_of_log1p(x):
    return x.log1p().tanh()


def bounded(x):
    return torch.where(x >= 1, x.clamp(max=3), torch.maximum(x, x.sqrt()).clamp(min=0.5))


def fused_and_exact(act, x):
    """Values and slopes, from a kernel and from eager float64."""
    for call, dtype in (Fused(act), torch.float32), (act, torch.float64):
        leaf = x.to(dtype, copy=True).requires_grad_()
        y = call(leaf.clone())
        yield y.double(), torch.autograd.grad(y.sum(), leaf)[0].double()


@pytest.fixture
def kernels(monkeypatch, tmp_path):
    """The C++ of each kernel that is compiled from here on."""
    tune, sources = cpu_code.tune, []

    def kept(source):
        tuned = tune(source)
        sources.extend(tuned.split('extern "C"')[1:])
        return tuned

    monkeypatch.setattr(cpu_code, "tune", kept)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    return sources


@pytest.mark.parametrize(
    "act, left, right",
    [
        (nn.Tanh(), 3, 3),
        (Act(torch.erf), 5, 5),
        (Act(torch.erfc), 9, 9),
        (Act(torch.sinh), 89.3, 89.3),
        (Act(torch.cosh), 89.3, 89.3),
        (nn.ELU(), 60, 60),
        (nn.Softplus(), 60, 60),
        (nn.Sigmoid(), 60, 5),
        (nn.Mish(), 60, 60),
        (Act(typed_mish), 60, 60),
        (Act(tanh_of_log1p), 0.99, 10),
        (nn.GELU(), 6, 60),
        (nn.GELU("tanh"), 5, 60),
    ],
)
def test_relative_error_is_small_near_zero_and_in_the_tails(act, left, right):
    x = torch.cat([torch.logspace(-12, 0, 999) * end for end in (-left, right)])
    (y, slope), (wanted, wanted_slope) = fused_and_exact(act, x)
    assert_close(y, wanted, rtol=1e-4, atol=0)
    clear = (x > -0.5) | (x < -1.5)  # of the minimum of GELU and of Mish, where the slope cancels to zero
    assert_close(slope[clear], wanted_slope[clear], rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "function",
    [torch.exp, torch.expm1, torch.log, torch.log1p, torch.sinh, torch.cosh, torch.erfc, bounded, tanh_of_log1p],
)
def test_nan_and_the_ends_of_the_range_pass_through_a_kernel(function):
    x = torch.tensor(ENDS).repeat(9)
    assert_close(Fused(Act(function))(x), function(x), rtol=1e-5, atol=0, equal_nan=True)


def test_a_kernels_exp_is_accurate_over_its_whole_range():
    x = torch.linspace(-86.5, 88.7, 1_000_003)
    assert_close(Fused(Act(torch.exp))(x).double(), x.double().exp(), rtol=2e-6, atol=0)
    assert (Fused(Act(torch.exp))(torch.linspace(-999, -86.5, 99_999)) <= math.exp(-86.4)).all()


@pytest.mark.parametrize("function", [torch.expm1, torch.log, torch.log1p])
def test_a_function_is_accurate_for_floats_of_every_size(function):
    x = torch.arange(-(2**31), 2**31, 1021).int().view(torch.float32)  # subnormal ones too
    wanted = function(x.double()).float()
    assert_close(Fused(Act(function))(x), wanted, rtol=2e-6, atol=1e-44, equal_nan=True)


@pytest.mark.parametrize("p", [0, 1, 2, 3, -1, -2, 0.5, -0.7, 2.3, 2**24 + 2, torch.inf, -torch.inf, torch.nan])
def test_a_trained_power_follows_torchs_rules_for_signs_and_ends(p):
    act = Power()
    site = Fused(act)
    sizes = torch.logspace(-37, 38, 9999)
    x = torch.cat([torch.tensor(ENDS), sizes, -sizes])
    site(x)
    nn.init.constant_(act.p, p)
    assert_close(site(x), act(x.double()).float(), rtol=3e-5, atol=2**-124, equal_nan=True)


def test_a_power_of_one_ties_with_its_base_as_it_does_eagerly():
    act, x = Power(), torch.linspace(0.1, 5, 99)
    act.forward = lambda x: torch.maximum(x.relu(), x.relu() ** act.p)
    assert_close(*(torch.autograd.grad(call(x).sum(), act.p) for call in (Fused(act), act)), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "function, low, high", [(lambda x: 1 - x.erfc(), 1e-3, 0.1), (lambda x: x.sinh() - x, 0.1, 2)], ids=["erfc", "sinh"]
)
def test_what_is_left_after_a_functions_first_term_is_accurate(function, low, high):
    x = torch.cat([torch.zeros(1), torch.linspace(low, high, 999)])
    assert_close(Fused(Act(function))(x).double(), function(x.double()), rtol=1e-4, atol=0)


@pytest.mark.parametrize("function", [F.mish, typed_mish, lambda x: x * tanh_of_log1p(x.exp())])
def test_a_closed_form_may_stand_inside_a_checkpoint(function):
    act = Act(lambda x: checkpoint(function, x, use_reentrant=False))
    assert_close(*fused_and_exact(act, torch.linspace(-9, 9, 200)), rtol=1e-4, atol=1e-5)


def changed_between(x):
    y = F.softplus(x)
    y.data.clamp_(max=30).mul_(0.5)
    return y.tanh()


def input_changed_between(x):
    y = F.softplus(x.clone())
    x.mul_(2)
    return y.tanh() + x


def gate_without_gradient(x):
    with torch.no_grad():
        y = F.softplus(x)
    return x * y.tanh()


@pytest.mark.parametrize(
    "function",
    [
        changed_between,
        input_changed_between,
        gate_without_gradient,
        lambda x: F.softplus(x, 2).tanh(),
        lambda x: F.softplus(x, threshold=1).tanh(),
        lambda x: F.softplus(x) * x.tanh(),
        lambda x: (y := F.softplus(x)).tanh() * y,
    ],
)
def test_what_only_looks_like_mishs_gate_keeps_its_meaning(function):
    assert_close(*fused_and_exact(Act(function), torch.linspace(-9, 9, 200)), rtol=1e-4, atol=1e-5)


@on_x86
@pytest.mark.parametrize(
    "act",
    [
        Act(lambda x: 1.25 * typed_mish(x)),
        Act(lambda x: 1.5 * x * tanh_of_log1p(x.exp())),
        nn.Sequential(nn.Softplus(), nn.Tanh()),
    ],
)
def test_mishs_gate_gets_its_closed_form_however_it_is_typed(act, kernels):
    Fused(act)(torch.randn(99))
    assert [("fusion::exp(" in each, "log1p" in each) for each in kernels] == [(True, False)] * 2


@on_x86
def test_each_rewrite_still_finds_its_place_in_the_compilers_code(kernels):
    """A new torch may spell its C++ otherwise, which changes no value and so would go unseen."""
    Fused(Mpish(beta=0.123), nn.BatchNorm2d(16))(torch.randn(4, 16, 4, 4))
    forward, backward = (each for each in kernels if "fusion::exp(" in each)
    for kernel in forward, backward:
        assert {"maximum", "minimum", "blend", "lt"} <= set(re.findall(r"fusion::(\w+)", kernel))
        assert "auto tmp0_1 = " in kernel and "::blendv(" not in kernel
    assert len(set(re.findall(r"fusion::prefetch\((\w+)", backward))) == 3  # x, its gradient and dz

    kernels.clear()
    Fused(Act(lambda x: x.expm1().log1p() + (2 + x.sin()).log() ** 1.5))(torch.randn(99))
    assert {"expm1", "log", "log1p", "pow"} <= set(re.findall(r"fusion::(\w+)", kernels[0]))
