"""Seconds of checks on an activation, before hours are spent on it. A fault names the input that shows it."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from mpishbench.activations.registry import Activation
from mpishbench.errors import InputError, describe

CHANNELS = 8
LIMIT = 1e4


def check(activation: Activation, precision: str, ndim: int = 4) -> None:
    shape = (6, CHANNELS, 4, 4)[:ndim]
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        try:
            torch.default_generator.manual_seed(0)
            module = activation(CHANNELS)
            _finite(module, shape, torch.float32)
            if precision == "bf16":
                with torch.autocast("cpu", torch.bfloat16):
                    _finite(module, shape, torch.bfloat16)
            _gradients(module, shape)
        except InputError as fault:
            raise InputError(f"{activation.label}: {fault}") from None
        except (Exception, SystemExit) as error:
            cause = describe(error, activation.root)
            raise InputError(f"{activation.label} fails on an input of shape {shape}: {cause}") from None


def _call(module: nn.Module, x: Tensor) -> Tensor:
    """As a network calls it: on a channels-last tensor that it is free to overwrite."""
    y = module(x.clone(memory_format=torch.channels_last if x.ndim == 4 else torch.preserve_format))
    if not isinstance(y, Tensor):
        raise InputError(f"it returns a {type(y).__name__}, not a tensor")
    if y.shape != x.shape:
        raise InputError(f"it turns the shape {tuple(x.shape)} into {tuple(y.shape)}")
    # Autocast runs some operators in float32, and the next layer casts back.
    if y.dtype not in (x.dtype, torch.float32 if x.dtype == torch.bfloat16 else x.dtype):
        raise InputError(f"it turns {x.dtype} into {y.dtype}")
    if x.requires_grad and not y.requires_grad:
        raise InputError("no gradient flows through it")
    return y


def _finite(module: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """Each probe sits among ordinary values, so that the one at fault can be named."""
    magnitudes = [1.0, 0.5, 2.0, 3.0, 5.0, 1e-2, 1e-6, 10.0, 20.0, 50.0, 100.0, 1e3, LIMIT]
    for value in [None, 0.0, *(sign * each for each in magnitudes for sign in (1, -1))]:
        x = torch.randn(shape, dtype=dtype)
        if value is not None:
            x[0] = value
        x.requires_grad_()
        y = _call(module, x)
        trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        dx, *rest = torch.autograd.grad(y, [x, *trained.values()], torch.ones_like(y), allow_unused=True)
        if dx is None:
            raise InputError("no gradient flows through it")
        results = {"its value": y, "its gradient": dx}
        results |= {
            f"the gradient of {name}": each for name, each in zip(trained, rest, strict=True) if each is not None
        }
        for what, result in results.items():
            if (bad := ~result.isfinite()).any():
                at = x[bad][0].item() if result.shape == x.shape else value
                where = "for ordinary inputs" if at is None else f"at x = {at:.4g}"
                raise InputError(f"{what} is {result[bad][0].item()} {where} in {str(dtype).removeprefix('torch.')}")


def _handwritten(y: Tensor) -> bool:
    seen, queue = set(), [y.grad_fn]
    while queue:
        if (node := queue.pop()) is not None and node not in seen:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                return True
            seen.add(node)
            queue += [each for each, _ in node.next_functions]
    return False


def _gradients(module: nn.Module, shape: tuple[int, ...]) -> None:
    """Hold a hand-written backward to central differences. `surrogate_gradient = True` opts out."""
    x = 2 * torch.randn(shape, dtype=torch.float64)
    owner = getattr(module, "function", module)
    if getattr(owner, "surrogate_gradient", False) or not _handwritten(_call(module, x.float().requires_grad_())):
        return
    module, weights = copy.deepcopy(module).double(), torch.rand_like(x) + 0.5

    def total() -> Tensor:
        torch.default_generator.manual_seed(0)
        return (module(x.clone()) * weights).sum()

    leaves = {"x": x.requires_grad_(), **{name: each for name, each in module.named_parameters() if each.requires_grad}}
    grads = torch.autograd.grad(total(), list(leaves.values()), materialize_grads=True)
    for (name, leaf), grad in zip(leaves.items(), grads, strict=True):
        for index in range(min(leaf.numel(), 48)):
            given, slopes = (grad.flatten()[index].item(), [_slope(total, leaf, index, h) for h in (1e-6, 1e-3)])
            if not any(abs(given - each) <= 2e-3 * (0.1 + abs(each)) for each in slopes):
                scale = weights.flatten()[index].item() if leaf is x else 1
                raise InputError(
                    f"its backward gives {given / scale:.4g} at {name} = {leaf.flatten()[index].item():.4g}, where the "
                    f"slope is {slopes[0] / scale:.4g}; if that is meant, give it `surrogate_gradient = True`"
                )


@torch.no_grad()
def _slope(total: Callable[[], Tensor], leaf: Tensor, index: int, h: float) -> float:
    flat, ends = leaf.view(-1), []
    centre = flat[index].item()
    for step in h, -h:
        flat[index] = centre + step
        ends.append(total().item())
    flat[index] = centre
    return (ends[0] - ends[1]) / (2 * h)
