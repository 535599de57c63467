"""Convolutions on a CPU: the shapes for which there is a faster way than oneDNN's."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from mpishbench.engine.linear import is_cpu_float32
from mpishbench.fusion import winograd
from mpishbench.fusion.winograd import FILTER_MATRIX, TILE, WINDOW

FEWEST_FOR_PRODUCT = 256  # channels of a 1×1 convolution, in and out
# Below any of these, Winograd's transforms cost about what they save.
FEWEST_CHANNELS = 32  # in and out
FEWEST_TILES = 32  # in a batch
LEAST_WORK = 2**14  # an image's tiles × channels in × channels out
# A thread takes a few images at a time: few enough for the cache, and enough for products of a useful size.
PIECE_NUMBERS, PIECE_TILES = 2**19, 128


@cache
def _products_are_faster() -> bool:
    """With AVX-512, oneDNN's direct form is over twice as fast, and MKL's products need not be."""
    return torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX2"


@cache
def _has_kernels() -> bool:
    try:
        winograd.transforms()
    except Exception:  # no C++ compiler, or a torch that has changed; the sites say which
        return False
    return True


def _tiles_in_image(x: Tensor) -> int:
    return x.shape[2] * x.shape[3] // TILE**2


def _pieces(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The same few images of each tensor, with channels last."""
    tiles = max(PIECE_TILES, PIECE_NUMBERS // (WINDOW**2 * max(each.shape[1] for each in tensors)))
    images = torch.get_num_threads() * math.ceil(tiles / _tiles_in_image(tensors[0]))
    return zip(*(each.permute(0, 2, 3, 1).split(images) for each in tensors), strict=True)


def _filters(matrix: Tensor, weight: Tensor) -> Tensor:
    """36 × outputs × inputs."""
    return (matrix @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])


class _Convolve(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        transforms, filters = winograd.transforms(), _filters(FILTER_MATRIX, weight)
        y = torch.empty((len(x), len(weight), *x.shape[2:]), dtype=x.dtype, memory_format=torch.channels_last)
        for inputs, outputs in _pieces(x, y):
            transforms.into_images(transforms.of_windows(inputs) @ filters.mT, outputs, bias)
        return y

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:  # type: ignore[override]
        """dx is the gradient convolved with the filters turned round. The same windows give the filters' gradient."""
        x, weight = ctx.saved_tensors
        dbias = grad.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        if torch.is_grad_enabled():  # a second derivative is to come, and kernels have none
            dx = conv2d_input(x.shape, weight, grad, padding=1)
            return dx, conv2d_weight(x, weight.shape, grad, padding=1), dbias
        transforms, turned = winograd.transforms(), FILTER_MATRIX.flip(1)
        filters = _filters(turned, weight)
        dx, dfilters = torch.empty_like(x, memory_format=torch.channels_last), torch.empty_like(filters)
        for number, (grads, inputs, outputs) in enumerate(_pieces(grad, x, dx)):
            windows = transforms.of_windows(grads)
            transforms.into_images(windows @ filters, outputs)
            dfilters.baddbmm_(windows.mT, transforms.of_tiles(inputs), beta=min(number, 1))
        dweight = (turned.T @ dfilters.flatten(1)).view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return dx, dweight, dbias


class Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        x, size = input, self.weight.shape[2:]
        has_pairs = all(type(each) is tuple and len(each) == 2 for each in (self.stride, self.padding))
        is_usual = has_pairs and self.padding_mode == "zeros" and is_cpu_float32(x, self.weight)
        if not is_usual or not x.is_contiguous(memory_format=torch.channels_last):
            return super().forward(x)
        if self.groups == x.shape[1] > 1 and x.shape[3] < size[1]:
            return self._padded_first(x)
        if _products_are_faster() and self.groups == 1 and self.dilation == (1, 1):
            if (size, self.padding) == ((1, 1), (0, 0)) and min(self.weight.shape[:2]) >= FEWEST_FOR_PRODUCT:
                return self._as_product(x)
            if (size, self.padding, self.stride) == ((3, 3), (1, 1), (1, 1)) and self._suits_winograd(x):
                return _Convolve.apply(x, self.weight, self.bias)
        return super().forward(x)

    def _padded_first(self, x: Tensor) -> Tensor:
        """For a depthwise filter that is wider than its image, oneDNN's gradient is up to 30 times slower."""
        down, across = map(int, self.padding)
        padded = F.pad(x, (across, across, down, down))
        return F.conv2d(padded, self.weight, self.bias, self.stride, 0, self.dilation, self.groups)

    def _as_product(self, x: Tensor) -> Tensor:
        down, across = self.stride
        pixels = x.permute(0, 2, 3, 1)[:, ::down, ::across].contiguous()
        return F.linear(pixels, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)

    def _suits_winograd(self, x: Tensor) -> bool:
        outputs, inputs = self.weight.shape[:2]
        return (
            x.shape[2] % TILE == x.shape[3] % TILE == 0
            and min(inputs, outputs) >= FEWEST_CHANNELS
            and _tiles_in_image(x) * inputs * outputs >= LEAST_WORK
            and _has_kernels()  # before the batch, so that they are made when a network is first tried on two images
            and len(x) * _tiles_in_image(x) >= FEWEST_TILES
        )
