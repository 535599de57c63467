"""Mpish's closed form, for every activation that has its gate: Mish, and tanh of `softplus` or `log1p` as typed."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mpishbench.fusion.maths import capped_exp, tanh_log1p
from mpishbench.fusion.saving import saving_plainly

SATURATED = 1e9  # from here on the gate is 1 even in float64, and the closed form would soon overflow


def _tanh_of_softplus(x: Tensor) -> Tensor:
    return tanh_log1p(capped_exp(x))


def _tanh_of_log1p(e: Tensor) -> Tensor:
    in_domain = e * torch.where(e >= -1, 1.0, torch.nan)  # a product, so that the gradient is NaN too
    return tanh_log1p(in_domain.clamp(max=SATURATED))


class _Opening(NamedTuple):
    """A call that would be half of a gate, if tanh came next."""

    result: Tensor
    has_gradient: bool
    gate: Callable[[], Tensor]


class ClosedForms(TorchFunctionMode):
    """Only a tanh that is the very next call counts, so that no tensor can have changed in between."""

    opening: _Opening | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        opening, self.opening, kwargs = self.opening, None, kwargs or {}
        # The call is made even if its result goes unused, as a checkpoint counts what is saved, and repeats it plainly.
        result = func(*args, **kwargs)
        if func is F.mish and not kwargs.get("inplace"):
            with saving_plainly():
                return args[0] * _tanh_of_softplus(args[0])
        is_tanh = func in (torch.tanh, Tensor.tanh) and not kwargs
        if is_tanh and opening and opening.result is args[0] and opening.has_gradient == torch.is_grad_enabled():
            with saving_plainly():
                return opening.gate()
        if args and (gate := _gate_after(func, args[1:], kwargs)) and result.dtype.itemsize >= 4:  # else it overflows
            self.opening = _Opening(result, torch.is_grad_enabled(), partial(gate, args[0]))
        return result


def _gate_after(func: Any, options: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[[Tensor], Tensor] | None:
    """tanh of a call's result, as a function of its first argument."""
    if func is F.softplus:
        usual = {"beta": 1, "threshold": 20}
        given = dict(zip(usual, options, strict=False)) | keywords
        return _tanh_of_softplus if usual | given == usual else None
    return _tanh_of_log1p if func in (torch.log1p, Tensor.log1p) and not keywords else None
