"""DenseNet-121 (Huang et al., 2017)."""

import torch
from torch import Tensor, nn

from mpishbench.models.layers import Factory, Shape, Site, conv, head

GROWTH = 32


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, act: Factory) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Site(inputs, act), conv(inputs, 4 * GROWTH, 1), Site(4 * GROWTH, act), conv(4 * GROWTH, GROWTH, 3)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.body(x)], 1)


def densenet121(shape: Shape, classes: int, act: Factory) -> nn.Module:
    channels = 2 * GROWTH
    layers: list[nn.Module] = [conv(shape[0], channels, 3)]
    for stage, count in enumerate((6, 12, 24, 16)):
        if stage:
            # Averaging commutes with a 1×1 convolution, so pooling first gives it a quarter of the work.
            layers += [Site(channels, act), nn.AvgPool2d(2, ceil_mode=True), conv(channels, channels // 2, 1)]
            channels //= 2
        for _ in range(count):
            layers.append(DenseLayer(channels, act))
            channels += GROWTH
    return nn.Sequential(*layers, Site(channels, act), *head(channels, classes))
