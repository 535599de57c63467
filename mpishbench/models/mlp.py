"""The depth experiment's network: no residual links, so depth is left to the activation."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from mpishbench.models.layers import Factory, Shape, Site
from mpishbench.names import MAX_DEPTH


class Dropout(nn.Dropout):
    """On a CPU, torch draws a whole random number for each element, which costs as much as a layer.

    This cuts four masks' worth from each 64-bit draw, so `p` is rounded to a multiple of 2⁻¹⁶.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and self.p):
            return super().forward(x)
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        keep = bits[: x.numel()].view(x.shape).to(torch.float32).ge_(dropped - 2**15)
        return x * keep.mul_(2**16 / (2**16 - dropped)).to(x.dtype)


def mlp(
    shape: Shape,
    classes: int,
    act: Factory,
    depth: Annotated[int, Field(ge=1, le=MAX_DEPTH)] = 20,
    width: Annotated[int, Field(ge=1, le=8192)] = 500,
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.25,
) -> nn.Module:
    def linear(inputs: int, outputs: int) -> nn.Linear:
        layer = nn.Linear(inputs, outputs)
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
        return layer

    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in [math.prod(shape)] + [width] * (depth - 1):
        layers += [linear(inputs, width), Site(width, act, nn.BatchNorm1d), Dropout(dropout)]
    return nn.Sequential(*layers, linear(width, classes))
