"""The pieces that the networks share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from mpishbench.fusion.site import eager
from mpishbench.names import MAX_DEPTH

Shape = tuple[int, int, int]  # channels, height, width
Depth = Annotated[int, Field(ge=1, le=MAX_DEPTH)]
Width = Annotated[int, Field(ge=1, le=8192)]
Share = Annotated[float, Field(ge=0, lt=1)]
BYTES_A_WEIGHT = 16  # with its gradient and Adam's two moments
ACTIVATED_WORK = 100  # an activated element costs about as much as this many multiply-adds


@dataclass(frozen=True)
class Factory:
    """Call it with a site's channel count to get a new activation."""

    make: Callable[[int], nn.Module]
    gated: bool = False
    token_rank: int = 2  # a transformer feeds it N×C, or N×C×1×1 if it was written only for images
    is_own: bool = False  # a user's network keeps the activations that it has, and this makes none

    def __call__(self, channels: int) -> nn.Module:
        return self.make(channels)


@dataclass(frozen=True)
class Size:
    """A rough count of a network. All but `weights` are for one example."""

    weights: int
    work: float  # multiply-adds of a forward pass
    kept: int = 0  # numbers held for the backward pass

    def bytes(self, batch_size: int) -> int:
        """The least that a training step needs."""
        return BYTES_A_WEIGHT * self.weights + 4 * batch_size * self.kept


class Site(nn.Module):
    """`act(norm(x) + skip) * factor`: the unit that the engine fuses, by setting `fast`."""

    def __init__(self, channels: int, act: Factory, norm: type | None = nn.BatchNorm2d) -> None:
        super().__init__()
        self.norm = norm(channels) if norm else None
        self.act = act(channels)
        self.fast: Callable[[Tensor, Tensor | None, Tensor | None], Tensor] | None = None

    def forward(self, x: Tensor, skip: Tensor | None = None, factor: Tensor | None = None) -> Tensor:
        if self.fast:
            return self.fast(x, skip, factor)
        return eager(self.act, self.norm, x, skip, factor)


def sites(model: nn.Module) -> list[Site]:
    return [each for each in model.modules() if isinstance(each, Site)]


def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=bias)


def shortcut(inputs: int, outputs: int, stride: int, bias: bool = False) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(conv(inputs, outputs, 1, stride, bias=bias), nn.BatchNorm2d(outputs))


class Mean(nn.Module):
    """The spatial mean. Adaptive pooling's backward pass is not deterministic on CUDA."""

    def forward(self, x: Tensor) -> Tensor:
        # Over a channels-last view, so that the gradient comes back in that layout too.
        return x.permute(0, 2, 3, 1).mean((1, 2))


def head(channels: int, classes: int) -> list[nn.Module]:
    return [Mean(), nn.Linear(channels, classes)]


class Dropout(nn.Dropout):
    """On a CPU, torch draws a whole random number for each element, which costs as much as a layer.

    This cuts four masks' worth from each 64-bit draw, so `p` is rounded to a multiple of 2⁻¹⁶.
    """

    def forward(self, input: Tensor) -> Tensor:
        x = input
        if not (self.training and x.is_cpu and self.p):
            return super().forward(x)
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        keep = bits[: x.numel()].view(x.shape).to(torch.float32).ge_(dropped - 2**15)
        return x * keep.mul_(2**16 / (2**16 - dropped)).to(x.dtype)
