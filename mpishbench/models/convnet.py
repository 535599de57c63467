"""Three convolutions, for quick looks."""

import math

from torch import nn

from mpishbench.models.layers import Factory, Shape, Site, conv


def convnet(shape: Shape, classes: int, act: Factory) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in (shape[0], 16), (16, 32), (32, 64):
        layers += [conv(inputs, outputs, 3, stride=2), Site(outputs, act)]
    features = 64 * math.ceil(shape[1] / 8) * math.ceil(shape[2] / 8)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, classes))
