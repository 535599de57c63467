"""The transforms of Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), as CPU kernels. Images have their channels last.

An image is cut into tiles of 4×4, each with a window of 6×6 around it. Windows and filters are transformed to 36
numbers each, where convolving is multiplying: 36 multiplications for a tile, in place of 144.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mpishbench.fusion.compiler import Kernel, compile_kernel

TILE, WINDOW = 4, 6
POINTS = 0, 2 / 3, -2 / 3, 3 / 2, -3 / 2  # and infinity; these round less than the usual ±1 and ±2
# Left to itself, Inductor would write out the sums along one axis before it takes those along the other.
_ONE_LOOP = {"max_fusion_size": 256, "cpp.max_horizontal_fusion_size": 256}
_ONE_LOOP |= {f"realize_{each}_threshold": 999 for each in ("reads", "acc_reads", "opcount")}

type Square = Sequence[Sequence[Tensor]]


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


# 36 × 9. Filters are few, and so take a plain product.
FILTER_MATRIX = torch.from_numpy(np.kron(_evaluation(3), _evaluation(3))).float()


def _along_both_axes(matrix: np.ndarray, square: Square) -> Square:
    def weighted(row: np.ndarray, line: Iterable[Tensor]) -> Tensor:
        first, *rest = (each * float(weight) for weight, each in zip(row.round(12), line, strict=True) if weight)
        return sum(rest, first)

    for _ in range(2):
        square = [[weighted(row, line) for line in square] for row in matrix]
    return square


def _stacked(square: Square, axis: int = 0) -> Tensor:
    return torch.stack([each for line in square for each in line], axis)


def _windows(padded: Tensor) -> Tensor:
    """From images × down + 1 × 4 × across + 1 × 4 × channels, to 36 × images × down × across × channels."""
    down, across = padded.shape[1] - 1, padded.shape[3] - 1
    places = [divmod(each, TILE) for each in range(WINDOW)]
    square = [[padded[:, i : i + down, row, j : j + across, column] for j, column in places] for i, row in places]
    return _stacked(_along_both_axes(np.linalg.inv(_evaluation(WINDOW)).T, square))


def _tiles(images: Tensor) -> Tensor:
    """From strips × 4 × across × 4 × channels, to 36 × strips × across × channels."""
    return _stacked(_along_both_axes(_evaluation(TILE), [row.unbind(2) for row in images.unbind(1)]))


def _images(products: Tensor) -> Tensor:
    """From 36 × tiles × channels, to tiles × 16 × channels. It is the transpose of `_tiles`."""
    square = [row.unbind() for row in products.unflatten(0, (WINDOW, WINDOW))]
    return _stacked(_along_both_axes(_evaluation(TILE).T, square), axis=1)


def _compiled(transform: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> Kernel:
    def graph(x: Tensor) -> list[Tensor]:
        for axis, size in enumerate(shape):
            if size in (TILE, WINDOW**2):
                torch._check(x.shape[axis] == size)
        return [transform(x)]

    kernel = compile_kernel(graph, [torch.zeros(shape)], f"winograd {transform.__name__}", options=_ONE_LOOP)
    sizes = [size if size in (TILE, WINDOW**2) else 3 for size in shape[:-1]]
    trial = torch.randn(*sizes, 19, generator=torch.Generator().manual_seed(0))
    if not torch.allclose(kernel(trial)[0], transform(trial), atol=1e-3):
        raise ArithmeticError(f"compiled, {transform.__name__} gives other values")
    return kernel


class Transforms(NamedTuple):
    """Between images × height × width × channels, and 36 × tiles × channels."""

    window_kernel: Kernel
    tile_kernel: Kernel
    image_kernel: Kernel

    def of_windows(self, images: Tensor) -> Tensor:
        count, height, width, channels = images.shape
        # The last two rows and columns only make the sides whole tiles, and are never read.
        padded = images.new_empty(count, height + TILE, width + TILE, channels)
        padded[:, 1 : height + 1, 1 : width + 1] = images
        padded[:, :: height + 1] = padded[:, :, :: width + 1] = 0
        (windows,) = self.window_kernel(padded.view(count, -1, TILE, width // TILE + 1, TILE, channels))
        return windows.flatten(1, 3)

    def of_tiles(self, images: Tensor) -> Tensor:
        _, _, width, channels = images.shape
        (tiles,) = self.tile_kernel(images.contiguous().view(-1, TILE, width // TILE, TILE, channels))
        return tiles.flatten(1, 2)

    def into_images(self, products: Tensor, images: Tensor, bias: Tensor | None = None) -> None:
        _, _, width, channels = images.shape
        tiles = images.view(-1, TILE, width // TILE, TILE, channels).transpose(1, 2)
        torch.add(self.image_kernel(products)[0].view(tiles.shape), 0 if bias is None else bias, out=tiles)


@cache
def transforms() -> Transforms:
    return Transforms(
        _compiled(_windows, (37, 11, TILE, 13, TILE, 96)),
        _compiled(_tiles, (370, TILE, 13, TILE, 96)),
        _compiled(_images, (WINDOW**2, 4810, 96)),
    )
