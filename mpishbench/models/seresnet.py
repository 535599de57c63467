"""ResNet-18 with squeeze and excitation (Hu et al., 2018)."""

from torch import Tensor, nn

from mpishbench.models.layers import Factory, Mean, Shape, Site, conv, head, shortcut


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, act: Factory) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv(inputs, outputs, 3, stride, bias=True),
            Site(outputs, act),
            conv(outputs, outputs, 3, bias=True),
            Site(outputs, act),
        )
        self.excite = nn.Sequential(
            Mean(),
            nn.Linear(outputs, outputs // 16),
            Site(outputs // 16, act, norm=None),
            nn.Linear(outputs // 16, outputs),
            nn.Sigmoid(),
        )
        self.shortcut = shortcut(inputs, outputs, stride, bias=True)
        self.join = Site(outputs, act, norm=None)

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        return self.join(y * self.excite(y)[:, :, None, None], self.shortcut(x))


def seresnet18(shape: Shape, classes: int, act: Factory) -> nn.Module:
    channels = 64
    layers = [conv(shape[0], channels, 3, bias=True), Site(channels, act)]
    for width, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        layers += [Block(channels, width, stride, act), Block(width, width, 1, act)]
        channels = width
    return nn.Sequential(*layers, *head(channels, classes))
