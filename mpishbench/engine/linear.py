"""Fully connected layers through oneDNN. MKL, torch's default, runs at half its speed on AMD's AVX-512."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from mpishbench.fusion.private import has_onednn_product, onednn_product


@cache
def _is_faster() -> bool:
    """With only AVX2, MKL is the faster, by up to a quarter."""
    has_both = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
    return has_both and torch.backends.cpu.get_cpu_capability() == "AVX512" and has_onednn_product()


def is_cpu_float32(*tensors: Tensor) -> bool:
    """Whether a layer gets ordinary such tensors, under neither autocast nor one of torch's transforms."""
    return not torch.is_autocast_enabled("cpu") and all(
        type(each) in (Tensor, nn.Parameter)
        and (each.is_cpu, each.dtype, each.layout, each.is_nested) == (True, torch.float32, torch.strided, False)
        and torch.func.debug_unwrap(each, recurse=False) is each
        for each in tensors
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        product = nn.functional.linear if torch.is_grad_enabled() else onednn_product  # which has no derivative
        dx = product(grad, weight.T) if ctx.needs_input_grad[0] else None
        dbias = grad.sum(0) if ctx.needs_input_grad[2] else None
        return dx, product(grad.T, x.T), dbias


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not (_is_faster() and is_cpu_float32(input, self.weight) and input.ndim > 1 and input.numel() > 0):
            return super().forward(input)
        x = input.contiguous()
        if x.ndim == 2:
            return _Linear.apply(x, self.weight, self.bias)
        return _Linear.apply(x.flatten(0, -2), self.weight, self.bias).unflatten(0, x.shape[:-1])
