import copy
import importlib
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mpishbench import Mpish
from mpishbench.activations.registry import resolve
from mpishbench.engine import network
from mpishbench.engine.timing import saved_bytes
from mpishbench.fusion.batch_norm import portable_statistics
from mpishbench.fusion.site import Fused, Unfusable
from mpishbench.models.layers import Factory, Site, sites

CPU = torch.device("cpu")


class Overwriting(nn.Module):
    def forward(self, x):
        return x.mul_(x.sigmoid())


class StraightThrough(nn.Module):
    class Round(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.round())
        backward = staticmethod(lambda ctx, grad: 3 * grad)

    def forward(self, x):
        return self.Round.apply(x)


def fused_and_reference(site):
    reference = copy.deepcopy(site).double()
    site.fast = Fused(site.act, site.norm)
    return site, reference


@pytest.mark.parametrize(
    "act, shape, norm, skip",
    [
        (lambda c: Mpish(), (8, 32, 8, 8), nn.BatchNorm2d, False),
        (lambda c: Mpish(), (3, 5, 7, 1), nn.BatchNorm2d, False),
        (lambda c: Mpish(), (2, 1, 1, 4), nn.BatchNorm2d, False),
        (lambda c: Mpish(), (4, 24, 4, 4), nn.BatchNorm2d, True),
        (lambda c: Mpish(), (4, 24, 4, 4), None, True),
        (lambda c: Mpish(), (97, 50), nn.BatchNorm1d, False),
        (lambda c: nn.ReLU(), (8, 32, 8, 8), nn.BatchNorm2d, False),
        (lambda c: nn.PReLU(c), (4, 24, 4, 4), nn.BatchNorm2d, False),
        (lambda c: Overwriting(), (4, 24, 4, 4), nn.BatchNorm2d, False),
        (lambda c: StraightThrough(), (4, 24, 4, 4), None, False),
    ],
)
def test_a_fused_site_matches_eager_float64(act, shape, norm, skip):
    site = Site(shape[1], act, norm)
    for each in site.parameters():
        each.data += 0.3 * torch.randn_like(each)
    pair = fused_and_reference(site)
    for training in True, True, False:
        x, other, grad = 3 + 2 * torch.randn(shape), torch.randn(shape), torch.randn(shape)
        found = []
        for each, dtype in zip(pair, (torch.float32, torch.float64), strict=True):
            inputs = [t.to(dtype).clone().requires_grad_() for t in (x, other)[: 1 + skip]]
            with torch.no_grad():
                inferred = each.train(training)(*(t.clone() for t in inputs))
            y = each(*(t.clone() for t in inputs))
            grads = torch.autograd.grad(y, [*inputs, *each.parameters()], grad.to(dtype))
            found.append([t.double() for t in (inferred, y, *grads, *each.buffers())])
        assert_close(*found, rtol=1e-4, atol=1e-4)
    assert "_Site" in site.train()(x.requires_grad_(), other if skip else None).grad_fn.name()


@pytest.mark.parametrize(
    "model", ["resnet50", "densenet121", "mobilenet", "squeezenet", "seresnet18", "mlp:depth=3:dropout=0"]
)
def test_a_fused_network_matches_eager_float64(model):
    fast = network.build(model, ((3, 16, 16), 10), Factory(resolve("mpish", {})), 0, CPU)
    slow, x, y = copy.deepcopy(fast).double(), torch.randn(8, 3, 16, 16), torch.arange(8)
    assert network.FastPath(fast, x, "float32").refusal is None
    found = []
    for each, inputs in (fast, x), (slow, x.double()):
        logits = each.train()(inputs)
        grads = torch.autograd.grad(nn.functional.cross_entropy(logits, y), list(each.parameters()))
        with torch.no_grad():
            parts = [logits], grads, each.buffers(), [each.eval()(inputs)]
            found.append([torch.cat([t.double().flatten() for t in part]) for part in parts])
    for got, wanted in zip(*found, strict=True):
        assert (got - wanted).norm() <= 1e-3 * wanted.norm()


def test_the_incoming_gradient_is_never_overwritten():
    x, grad = torch.randn(24, 7, requires_grad=True), torch.randn(24, 7)
    before, norm = grad.clone(), nn.BatchNorm1d(7)
    found = [torch.autograd.grad(call(x), x, grad) for call in (norm, Fused(nn.Identity(), norm))]
    assert_close(*found)
    assert torch.equal(grad, before)


def test_a_site_saves_one_tensor_for_backward():
    site, x = fused_and_reference(Site(16, lambda c: Mpish()))[0], torch.randn(8, 16, 8, 8, requires_grad=True)
    site(x)
    assert saved_bytes(lambda: site(x), site.parameters()) == x.nbytes


def test_a_long_mixed_grid_stays_fused():
    """Dynamo would give up after eight variants."""
    for index in range(10):
        act, size = resolve("leaky_relu", {"slope": index / 20}), 8 + 3 * index
        model = network.build(
            ("convnet", "squeezenet")[index % 2], ((1 + index % 3, size, size), 4), Factory(act), 0, CPU
        )
        x = torch.randn(2 + index, 1 + index % 3, size, size)
        assert network.FastPath(model, x, "float32").refusal is None
        first = sites(model.train())[0]
        assert "_Site" in first(model[0](x)).grad_fn.name()


@pytest.mark.parametrize(
    "act, shape", [(Mpish, (24, 7)), (nn.ReLU, (24, 7)), (Mpish, (24, 7, 1, 1)), (lambda: nn.PReLU(7), (24, 7))]
)
def test_a_gated_product_matches_eager_float64(act, shape):
    act, values, found = act(), [3 * torch.randn(shape) for _ in range(3)], []
    reference = copy.deepcopy(act).double()
    for module, dtype in (reference, torch.float64), (act, torch.float32):
        x, factor, grad = (each.to(dtype).clone().requires_grad_() for each in values)
        y = Fused(act)(x, factor=factor) if module is act else module(x) * factor
        found.append([each.double() for each in (y, *torch.autograd.grad(y, [x, factor, *module.parameters()], grad))])
    assert_close(*found, rtol=1e-4, atol=1e-4)
    assert "_Site" in y.grad_fn.name()


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_every_element_is_computed_once_however_the_work_is_shared(threads):
    torch.set_num_threads(threads)
    act = Mpish()
    site = Fused(act)
    for size in 2, 15, 16, 63, 64, 65, 127, 128, 200, 1031:
        x = torch.randn(size, requires_grad=True)
        found = [(y, torch.autograd.grad(y.sum(), [x, *act.parameters()])) for y in (site(x), act(x))]
        assert_close(*found, rtol=1e-4, atol=1e-4)


def test_with_no_compiler_mpish_runs_eagerly_and_says_so_once(tmp_path):
    code = "import torch, mpishbench as m\nfor _ in 1, 2: print(f'{m.Mpish(fused=True)(torch.ones(9))[0]:.5f}')"
    bare = os.environ | {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "kernels")}
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert done.stdout.split() == ["0.71332"] * 2
    assert done.stderr.count("runs eagerly") == 1


def test_sites_that_only_look_alike_never_share_a_kernel():
    class Opaque:
        def __repr__(self):
            return "settings"

    class Scaled(nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.settings = Opaque()
            self.settings.gain = gain

        def forward(self, x):
            return self.settings.gain * x

    assert Fused(Scaled(2))(torch.ones(3)).tolist() == [2] * 3
    assert Fused(Scaled(3))(torch.ones(3)).tolist() == [3] * 3


def test_batch_statistics_for_a_device_without_torchs_kernel():
    x, norm = 3 + torch.randn(4, 5, 2, 3), nn.BatchNorm2d(5)
    running = torch.zeros(5), torch.ones(5)
    mean, variance = (each.view(5, 1, 1) for each in portable_statistics(x, *running, norm.momentum))
    assert_close([(x - mean) / (variance + norm.eps).sqrt(), *running], [norm(x), norm.running_mean, norm.running_var])


def test_an_import_on_first_use_is_not_taken_for_the_activations_own_doing(tmp_path, monkeypatch):
    (tmp_path / "read_late.py").write_text("import os\nHERE = os.getcwd()\n")
    monkeypatch.syspath_prepend(tmp_path)

    class Late(nn.Module):
        def forward(self, x):
            importlib.import_module("read_late")
            return x.sigmoid() * x

    class LateAndImpure(nn.Module):
        def forward(self, x):
            importlib.import_module("read_late")
            return x * os.getpid()

    x = torch.randn(9)
    assert_close(Fused(Late())(x), nn.functional.silu(x))
    del sys.modules["read_late"]
    with pytest.raises(Unfusable, match="getpid"):
        Fused(LateAndImpure())(x)
