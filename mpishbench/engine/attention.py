"""Attention over few positions on a CPU, as batched products. torch's own kernel gains little from a second thread."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mpishbench.engine.linear import is_cpu_float32
from mpishbench.fusion import private
from mpishbench.models import transformer

MOST_POSITIONS = 4  # as a multiple of a head's size, since the attention weights are kept for the backward pass


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, causal: bool) -> Tensor:
        batch, positions, _, heads, size = qkv.shape
        query, key, value = qkv.permute(2, 0, 3, 1, 4).reshape(3, batch * heads, positions, size)
        mask = qkv.new_full((positions, positions), -torch.inf if causal else 0).triu_(1)
        weights = torch.baddbmm(mask, query, key.mT, alpha=size**-0.5).softmax(-1)
        ctx.save_for_backward(query, key, value, weights)
        return (weights @ value).view(batch, heads, positions, size).transpose(1, 2).contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        query, key, value, weights = ctx.saved_tensors
        batch, positions, heads, size = grad.shape
        grad = grad.transpose(1, 2).reshape(query.shape)
        dqkv = grad.new_empty(3, *query.shape)
        dscores = private.softmax_gradient(grad @ value.mT, weights)
        dqkv[0].baddbmm_(dscores, key, beta=0, alpha=size**-0.5)
        dqkv[1].baddbmm_(dscores.mT, query, beta=0, alpha=size**-0.5)
        torch.bmm(weights.mT, grad, out=dqkv[2])
        return dqkv.view(3, batch, heads, positions, size).permute(1, 3, 0, 2, 4).contiguous(), None


class Attention(transformer.Attention):
    def attend(self, qkv: Tensor) -> Tensor:
        _, positions, _, _, size = qkv.shape
        is_suited = is_cpu_float32(qkv) and positions <= MOST_POSITIONS * size
        if not is_suited or (self.training and self.dropout):
            return super().attend(qkv)
        return _Attend.apply(qkv, self.causal)
