"""The pieces that the networks share."""

from collections.abc import Callable

from torch import Tensor, nn

Shape = tuple[int, int, int]  # channels, height, width
Factory = Callable[[int], nn.Module]  # from a site's channel count to a new activation


class Site(nn.Module):
    """`act(norm(x) + skip)`: the unit that the engine fuses, by setting `fast`."""

    def __init__(self, channels: int, act: Factory, norm: type | None = nn.BatchNorm2d) -> None:
        super().__init__()
        self.norm = norm(channels) if norm else None
        self.act = act(channels)
        self.fast: Callable[[Tensor, Tensor | None], Tensor] | None = None

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        if self.fast:
            return self.fast(x, skip)
        x = self.norm(x) if self.norm else x
        return self.act(x if skip is None else x + skip)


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
