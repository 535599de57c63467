"""ResNet-50 (He et al., 2016)."""

from torch import Tensor, nn

from mpishbench.models.layers import Factory, Shape, Site, conv, head, shortcut


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, act: Factory) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv(inputs, width, 1),
            Site(width, act),
            conv(width, width, 3, stride),
            Site(width, act),
            conv(width, 4 * width, 1),
        )
        self.shortcut = shortcut(inputs, 4 * width, stride)
        self.join = Site(4 * width, act)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(self.body(x), self.shortcut(x))


def resnet50(shape: Shape, classes: int, act: Factory) -> nn.Module:
    channels = 64
    layers = [conv(shape[0], channels, 3), Site(channels, act)]
    for width, blocks, stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            layers.append(Bottleneck(channels, width, 1 if block else stride, act))
            channels = 4 * width
    return nn.Sequential(*layers, *head(channels, classes))
