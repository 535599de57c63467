"""The kernels that a CUDA GPU would get: their values, their traffic, and that they compile. No GPU is needed."""

import copy
import math
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mpishbench import Mpish
from mpishbench.fusion.site import Fused, eager

simulated_gpu = pytest.importorskip("simulated_gpu", reason="needs Triton")
pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")


class ByChannelCount(nn.Module):
    def forward(self, x):
        return x.tanh() / x.shape[1]


class TypedMish(nn.Module):
    def forward(self, x):
        return x * x.exp().log1p().tanh()


ACTS = {
    "typed": lambda c: TypedMish(),
    "mpish": lambda c: Mpish(),
    "gelu": lambda c: nn.GELU(),
    "prelu": nn.PReLU,
    "count": lambda c: ByChannelCount(),
}


@dataclass(frozen=True)
class Case:
    site: str
    dtype: torch.dtype
    act: str = "mpish"
    shape: tuple[int, ...] = (4, 32, 6, 8)

    def __str__(self):
        return "-".join([self.site, str(self.dtype).removeprefix("torch."), self.act, "x".join(map(str, self.shape))])

    @property
    def has_norm(self):
        return self.site in ("normalised", "summed")


@dataclass
class Outcome:
    ours: list
    reference: list
    kernels: list
    passes: list  # the launches that go through a tensor of the input's size
    full_size_buffers: int


# For each site: its passes over memory, forward and backward, and the results that it has to write.
TRAFFIC = {"plain": (2, 2), "normalised": (4, 2), "summed": (4, 3), "gated": (2, 3)}
MAIN = [Case(site, dtype) for site in TRAFFIC for dtype in (torch.float32, torch.bfloat16)]
OTHERS = [
    Case("normalised", torch.bfloat16, "gelu"),
    Case("plain", torch.float32, "prelu"),
    Case("plain", torch.float32, "typed"),
]
UNALIGNED = [Case(site, torch.float32, shape=(3, 19, 5, 4)) for site in ("normalised", "plain")]
BY_COUNT = Case("plain", torch.float32, "count", (24, 256))  # as many channels as a flat row has elements


def sides(case, device="cpu"):
    """Two calls, which give a site's output and gradients: fused, and eagerly in float64."""
    torch.manual_seed(0)
    layout = torch.channels_last if len(case.shape) == 4 else torch.contiguous_format
    x, other, grad = (torch.randn(case.shape).mul(k).to(case.dtype, memory_format=layout) for k in (3, 1, 1))
    modules = nn.ModuleList([ACTS[case.act](case.shape[1]), nn.BatchNorm2d(case.shape[1]) if case.has_norm else None])
    for each in modules.parameters():
        each.data += 0.2 * torch.randn_like(each)
    plain = copy.deepcopy(modules.to(device)).double()

    def both_ways(site, owner, dtype):
        large = [each.to(device, dtype, copy=True).requires_grad_() for each in (x, other)]
        y = site(large[0], *(large[1] if case.site == name else None for name in ("summed", "gated")))
        grads = torch.autograd.grad(y, [*large, *owner.parameters()], grad.to(y), materialize_grads=True)
        return [each.detach().cpu().double().numpy() for each in (y, *grads, *owner.buffers())]

    fused = partial(both_ways, Fused(*modules), modules, case.dtype)
    return fused, partial(both_ways, partial(eager, *plain), plain, torch.float64)


def assert_agreement(case, ours, reference):
    tolerance = 1e-4 if case.dtype == torch.float32 else 1e-2
    for got, wanted in zip(ours, reference, strict=True):
        assert_close(got, wanted, rtol=tolerance, atol=tolerance * abs(wanted).mean())


def simulate(case):
    fused, plain = sides(case)
    elements = math.prod(case.shape)
    fused(), plain()  # compiles and checks
    simulated_gpu.launches.clear()
    simulated_gpu.allocations.clear()
    return Outcome(
        ours=fused(),
        reference=plain(),
        kernels=[kernel for kernel, _ in simulated_gpu.launches],
        passes=[kernel for kernel, largest in simulated_gpu.launches if largest == elements],
        full_size_buffers=simulated_gpu.allocations.count(elements),
    )


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("gpu"), {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), simulated_gpu.install, (folder,)) as gpu:

        def outcome(case):
            if case not in found:
                found[case] = gpu.submit(simulate, case)
            return found[case].result()

        yield outcome


@pytest.mark.parametrize("case", [*MAIN, *OTHERS, *UNALIGNED, BY_COUNT], ids=str)
def test_values_and_gradients_match_eager_float64(outcomes, case):
    assert_agreement(case, outcomes(case).ours, outcomes(case).reference)


@pytest.mark.cuda
@pytest.mark.parametrize("case", [*MAIN, *OTHERS, *UNALIGNED, BY_COUNT], ids=str)
def test_they_do_on_a_real_gpu_too(case):
    fused, plain = sides(case, "cuda")
    assert_agreement(case, fused(), plain())


@pytest.mark.parametrize("case", MAIN + OTHERS + UNALIGNED[:1], ids=str)
def test_a_site_makes_one_pass_each_way_and_no_full_size_temporary(outcomes, case):
    outcome = outcomes(case)
    assert (len(outcome.passes), outcome.full_size_buffers) == TRAFFIC[case.site]
    assert len(outcome.kernels) - len(outcome.passes) <= 4 + 6 * case.has_norm  # these finish sums


@pytest.mark.parametrize("case", MAIN + UNALIGNED, ids=str)
def test_block_sizes_are_tuned_on_a_large_tensor(outcomes, case):
    assert min(kernel.tuned_on for kernel in outcomes(case).passes) > 1e6


@pytest.mark.parametrize("case", MAIN + OTHERS, ids=str)
def test_large_tensors_can_be_moved_four_elements_at_a_time(outcomes, case):
    def is_wide(ptx, ways):
        words = "4" if case.dtype == torch.float32 else "[24]"
        return all(re.search(rf"\b{way}\.global\S*\.v{words}\.b32", ptx) for way in ways)

    for place, kernel in enumerate(outcomes(case).passes):
        ways = ["ld"] if case.has_norm and not place else ["ld", "st"]  # the statistics write next to nothing
        widest_first = sorted(kernel.tuner.configs, key=lambda config: -config.kwargs["XBLOCK"])
        assert any(is_wide(kernel.compiled(80, config)["ptx"], ways) for config in widest_first), kernel.name


@pytest.mark.parametrize(
    "case, capability",
    [(case, each) for case in MAIN for each in (75, 80, 90) if each >= 80 or case.dtype == torch.float32],
    ids=str,
)
def test_kernels_compile_to_machine_code(outcomes, case, capability):
    for kernel in outcomes(case).kernels:
        assert kernel.compiled(capability, kernel.tuner.configs[0])["cubin"].startswith(b"\x7fELF")
