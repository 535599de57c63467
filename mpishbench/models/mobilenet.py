"""MobileNet, version 1 (Howard et al., 2017)."""

from torch import nn

from mpishbench.models.layers import Factory, Shape, Site, conv, head

BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]


def mobilenet(shape: Shape, classes: int, act: Factory) -> nn.Module:
    channels = 32
    layers = [conv(shape[0], channels, 3), Site(channels, act)]
    for outputs, stride in BLOCKS:
        layers += [conv(channels, channels, 3, stride, groups=channels), Site(channels, act)]
        layers += [conv(channels, outputs, 1), Site(outputs, act)]
        channels = outputs
    return nn.Sequential(*layers, *head(channels, classes))
