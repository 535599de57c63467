"""Run `act(norm(x) + skip)` through compiled kernels, after checking them against the eager code."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from mpishbench.activations import kernels
from mpishbench.activations.kernels import Form, Kernel, aten
from mpishbench.errors import describe

Norm = nn.BatchNorm1d | nn.BatchNorm2d
MEMORY_BOUND = {aten.relu, aten.relu_, aten.leaky_relu, aten.leaky_relu_, aten.hardtanh, aten.clamp_min}
BLOCK_ROWS = 64, 32, 16, 8, 4, 2, 1


class Unfusable(Exception):
    """This activation has to run eagerly. The message says why."""


@dataclass(frozen=True)
class Pair:
    act: nn.Module
    form: Form
    forward: Kernel
    backward: Kernel


@lru_cache(maxsize=256)
def _block_rows(rows: int) -> int:
    return next(size for size in BLOCK_ROWS if rows % size == 0)


class _Layout:
    """Between a tensor and the view that kernels take. Nothing is copied if it is dense already."""

    def __init__(self, x: Tensor, form: Form) -> None:
        dims = range(x.ndim)
        self.order = [0, *dims[2:], 1] if form.ndim else sorted(dims, key=x.stride, reverse=True)
        self.view = (-1, _block_rows(x.numel() // x.shape[1]), x.shape[1]) if form.ndim else (-1,)
        self.shape, self.strides, stride = x.shape, [0] * x.ndim, 1
        for dim in reversed(self.order):
            self.strides[dim], stride = stride, stride * x.shape[dim]

    def pack(self, x: Tensor) -> Tensor:
        return x.permute(self.order).contiguous().view(self.view)

    def unpack(self, x: Tensor) -> Tensor:
        # Detached, or autograd would take it for a view and forbid in-place operations on it.
        return x.contiguous().as_strided(self.shape, self.strides).detach()


class _Site(torch.autograd.Function):
    """Saves only its inputs: the backward kernel computes the forward values again as it goes."""

    @staticmethod
    def forward(ctx: Any, pair: Pair, moments: tuple[Tensor, ...], *inputs: Tensor) -> Tensor:
        form, large = pair.form, 1 + pair.form.skip
        ctx.pair, ctx.layout = pair, (layout := _Layout(inputs[0], form))
        small = [kernels.operand(each) for each in inputs[large:]]
        if form.norm:
            mean, invstd = moments
            scale = small[0] * invstd
            small[:2] = scale, torch.addcmul(small[1], mean, scale, value=-1)
        ctx.moments, ctx.small = moments, small
        ctx.save_for_backward(*inputs)
        return layout.unpack(pair.forward(*map(layout.pack, inputs[:large]), *small)[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        pair, layout, inputs = ctx.pair, ctx.layout, ctx.saved_tensors
        form, large = pair.form, 1 + pair.form.skip
        if torch.is_grad_enabled():  # a second derivative is coming, and only eager code has one
            if form.norm or form.skip:
                raise NotImplementedError("a fused BatchNorm can be differentiated only once")
            named = dict(zip(kernels.state(pair.act), inputs[1:], strict=True))
            y = torch.func.functional_call(pair.act, named, inputs[0])
            leaves = [each for each in inputs if each.requires_grad]
            found = iter(torch.autograd.grad(y, leaves, grad, create_graph=True))
            return None, None, *(next(found) if each.requires_grad else None for each in inputs)
        packed = [layout.pack(each) for each in inputs[:large]]
        dz, *grads = pair.backward(layout.pack(grad), *ctx.moments[:1], *packed, *ctx.small)
        dx = dz = dz.transpose(1, 2).contiguous() if form.ndim else dz
        affine = []
        if form.norm:
            mean, invstd = ctx.moments
            dbias, dweight = grads.pop(0).sum(0), grads.pop(0).sum(0).mul_(invstd)
            rows = dz.shape[0] * dz.shape[1]
            finish = kernels.norm_backward(form.dtype, form.device, not form.skip)
            dx = finish(dz, packed[0], mean, ctx.small[0], dbias / rows, (dweight * invstd).div_(rows))[0]
            affine = [dweight, dbias]
        state = [grads.pop(0) if each.requires_grad else None for each in inputs[large + len(affine) :]]
        return None, None, *map(layout.unpack, (dx, dz)[:large]), *affine, *state


def _run(pair: Pair, norm: Norm | None, x: Tensor, skip: Tensor | None, state: list[Tensor]) -> Tensor:
    inputs = [x] if skip is None else [x, skip.to(x.dtype)]
    if norm is None:
        return _Site.apply(pair, (), *inputs, *state)
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean, variance = torch.batch_norm_update_stats(x.detach(), mean, variance, norm.momentum)
        norm.num_batches_tracked.add_(1)  # type: ignore[union-attr]
    assert mean is not None and variance is not None
    return _Site.apply(pair, (mean, torch.rsqrt(variance + norm.eps)), *inputs, norm.weight, norm.bias, *state)


def eager(act: nn.Module, norm: Norm | None, x: Tensor, skip: Tensor | None) -> Tensor:
    x = x if norm is None else norm(x)
    return act(x if skip is None else x + skip)


class Fused:
    """The fast path of one site. A call raises `Unfusable` if it would not match the eager one."""

    def __init__(self, act: nn.Module, norm: Norm | None = None) -> None:
        self.act, self.norm = act, norm
        self.pairs: dict[Any, Pair | None] = {}

    def __call__(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        act, norm = self.act, self.norm
        state = [*act.parameters(), *act.buffers()]
        key = (act.training, skip is None, x.ndim, x.dtype, x.device, *((s.dtype, s.requires_grad) for s in state))
        if key not in self.pairs:
            self.pairs[key] = _prepare(act, norm is not None, x, skip is not None)
        pair = self.pairs[key]
        # The backward kernel differentiates batch statistics, so frozen ones take the eager path.
        if pair is None or (norm is not None and not norm.training and torch.is_grad_enabled()):
            return eager(act, norm, x, skip)
        return _run(pair, norm, x, skip, state)


def _signature(act: nn.Module) -> str:
    """Equal for two modules only if they compute one function of their inputs and state."""
    base = set(vars(nn.Module())) - {"training"}
    with torch._tensor_str.printoptions(precision=17, threshold=1 << 20):
        settings = [
            (id(type(each)), {key: value for key, value in vars(each).items() if key not in base})
            for each in act.modules()
        ]
        return repr([settings, [(n, t.shape, t.dtype, t.requires_grad) for n, t in kernels.state(act).items()]])


_built: dict[tuple[str, Form], Pair | Unfusable] = {}
_checked: set[tuple[str, Form, int]] = set()


def _prepare(act: nn.Module, norm: bool, x: Tensor, skip: bool) -> Pair | None:
    """The kernels for a site, or None where torch's own is as fast. Like sites share kernels and checks."""
    signature = _signature(act)
    sized = any(each.numel() > 1 for each in kernels.state(act).values())
    channels = x.shape[1] if x.ndim > 1 else 1
    form = Form(norm, skip, x.ndim if norm or sized else 0, channels if sized else 0, x.dtype, x.device)
    if isinstance(known := _built.get((signature, form)), Unfusable):
        raise known
    shape = (6, channels if form.ndim else 19, 5, 7)[: min(max(x.ndim, 2), 4)]
    try:
        with (
            torch.random.fork_rng(devices=[x.device] if x.is_cuda else []),
            torch.inference_mode(False),
            torch.autocast(x.device.type, enabled=False),
            torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach(), lambda saved: saved),
        ):
            if known is None:
                private = copy.deepcopy(act)
                operators = _operators(private, torch.linspace(-2, 2, torch.Size(shape).numel()).view(shape), x)
                if not (norm or skip) and len(operators) == 1 and operators[0] in MEMORY_BOUND:
                    return None
                known = Pair(private, form, *(kernels.build(private, form, way) for way in (False, True)))
            if (signature, form, shape[1]) not in _checked:
                _check(known, shape)
    except Exception as error:
        reason = str(error) if isinstance(error, Unfusable) else f"it does not compile ({describe(error)})"
        _built[signature, form] = Unfusable(reason)
        raise Unfusable(reason) from error
    _built[signature, form] = known
    _checked.add((signature, form, shape[1]))
    return known


def _operators(act: nn.Module, probe: Tensor, like: Tensor) -> list[Any]:
    """The operators of one eager call, which must be free of chance and of side effects."""
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            seen.append(func)
            return func(*args, **(kwargs or {}))

    def snapshot() -> tuple[str, list[Any]]:
        return _signature(act), [each.tolist() for each in kernels.state(act).values()]

    probe, before = probe.to(like.device), snapshot()
    with Watch(), torch.no_grad():
        act(probe)
    if any(torch.Tag.nondeterministic_seeded in each.tags for each in seen):
        raise Unfusable("it draws random numbers")
    if snapshot() != before:
        raise Unfusable("it changes its own state on each call")
    return [each.overloadpacket for each in seen]


def _check(pair: Pair, shape: tuple[int, ...]) -> None:
    """Hold the kernels to eager float64, on a shape whose blocks cut across its examples."""
    form, generator = pair.form, torch.Generator().manual_seed(0)
    x, skip, grad = (torch.randn(shape, generator=generator).mul(k).to(form.dtype) for k in (3, 1, 1))

    def outcome(call: Callable[..., Tensor], device: Any, dtype: torch.dtype, wide: torch.dtype) -> list[Tensor]:
        act = copy.deepcopy(pair.act).to(device, wide if call is eager else None)
        kind = nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d
        norm = kind(shape[1], device=device, dtype=wide) if form.norm else None
        if norm:
            nn.init.constant_(norm.weight, 2.5)
        inputs = [each.to(device, dtype, copy=True).requires_grad_() for each in (x, skip)[: 1 + form.skip]]
        with torch.enable_grad():
            y = call(act, norm, inputs[0].clone(), inputs[1] if form.skip else None)
        leaves = [*inputs, *(norm.parameters() if norm else ()), *act.parameters()]
        leaves = [each for each in leaves if each.requires_grad]
        return [y.detach(), *torch.autograd.grad(y, leaves, grad.to(y), materialize_grads=True)]

    def fused(act: nn.Module, norm: Norm | None, x: Tensor, skip: Tensor | None) -> Tensor:
        return _run(pair, norm, x, skip, list(kernels.state(act).values()))

    ours = outcome(fused, form.device, form.dtype, torch.promote_types(form.dtype, torch.float32))
    try:
        reference = outcome(eager, "cpu", torch.float64, torch.float64)
    except RuntimeError:  # the activation holds float32 or device tensors that it never registered
        reference = outcome(eager, form.device, torch.float32, torch.float32)
    tolerance = 1e-3 if form.dtype.itemsize >= 4 else 3e-2
    for got, wanted in zip(ours, reference, strict=True):
        got, wanted = got.cpu().double(), wanted.cpu().double()
        slack = tolerance * (0.1 + wanted.abs().median().item())
        if got.shape != wanted.shape or not torch.allclose(got, wanted, tolerance, slack):
            raise Unfusable("compiled, it gives other values than it does eagerly")
