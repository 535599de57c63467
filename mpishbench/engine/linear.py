"""Fully connected layers through oneDNN. MKL, torch's default, runs at half its speed on AMD processors."""

from typing import Any

import torch
from torch import Tensor, nn

AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a·bᵀ + bias."""
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        dx = _product(grad, weight.T) if ctx.needs_input_grad[0] else None
        return dx, _product(grad.T, x.T), grad.sum(0)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if AVAILABLE and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            return _Linear.apply(x, self.weight, self.bias)
        return super().forward(x)
