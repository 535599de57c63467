"""SqueezeNet with simple bypass (Iandola et al., 2016), and BatchNorm."""

import torch
from torch import Tensor, nn

from mpishbench.models.layers import Factory, Shape, Site, conv, head


class Fire(nn.Module):
    def __init__(self, inputs: int, outputs: int, act: Factory, bypass: bool = False) -> None:
        super().__init__()
        squeezed, half = outputs // 8, outputs // 2
        self.squeeze = nn.Sequential(conv(inputs, squeezed, 1, bias=True), Site(squeezed, act))
        self.narrow = nn.Sequential(conv(squeezed, half, 1, bias=True), Site(half, act))
        self.wide = nn.Sequential(conv(squeezed, half, 3, bias=True), Site(half, act))
        self.bypass = bypass

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.squeeze(x)
        y = torch.cat([self.narrow(squeezed), self.wide(squeezed)], 1)
        return y + x if self.bypass else y


def squeezenet(shape: Shape, classes: int, act: Factory) -> nn.Module:
    return nn.Sequential(
        conv(shape[0], 96, 3, bias=True),
        Site(96, act),
        nn.MaxPool2d(2, ceil_mode=True),
        Fire(96, 128, act),
        Fire(128, 128, act, bypass=True),
        Fire(128, 256, act),
        nn.MaxPool2d(2, ceil_mode=True),
        Fire(256, 256, act, bypass=True),
        Fire(256, 384, act),
        Fire(384, 384, act, bypass=True),
        Fire(384, 512, act),
        nn.MaxPool2d(2, ceil_mode=True),
        Fire(512, 512, act),
        *head(512, classes),  # a 1×1 convolution and a mean, in the cheaper order
    )
