"""Faster forms of the usual gates for a CPU. Each goes through `exp`, which `vectors.h` makes cheap."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

# A least-squares fit of erfc(z)·exp(z²) / t as a polynomial of t = 1 / (1 + z/2), highest power first.
# Its relative error is below 4·10⁻⁶ wherever erfc(z) is a float32 above zero.
_ERFC = 0.0899423599, -0.362370626, 0.396384372, 0.0333601213, 0.282995978, 0.277341276, 0.282346252
_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def sigmoid(x: Tensor) -> Tensor:
    return (1 + torch.exp(-x)).reciprocal()


def tanh(x: Tensor) -> Tensor:
    """Near zero the closed form cancels, and the series takes over."""
    square = x * x
    return torch.where(square < 2e-3, x * (1 - square * (1 / 3)), 1 - 2 * sigmoid(-2 * x))


def _half_exponentials(x: Tensor) -> tuple[Tensor, Tensor]:
    """exp(|x|) / 2 and exp(−|x|) / 2. Through their root, the first overflows no sooner than cosh does."""
    root = torch.exp(x.abs() * 0.5)
    large = root * 0.5 * root
    return large, large.reciprocal() * 0.25


def cosh(x: Tensor) -> Tensor:
    return torch.add(*_half_exponentials(x))


def sinh(x: Tensor) -> Tensor:
    square, size = x * x, torch.sub(*_half_exponentials(x))
    series = x + x * square * (1 / 6 + square * (1 / 120 + square * (1 / 5040)))
    return torch.where(square < 0.25, series, torch.where(x < 0, -size, size))


def _scaled_erfc(x: Tensor, stretch: float, gain: float) -> Tensor:
    """gain·erfc(z)·exp(z²) at z = stretch·|x|."""
    t = (1 + x.abs() * (stretch / 2)).reciprocal()
    total = t * (gain * _ERFC[0])
    for coefficient in _ERFC[1:]:
        total = (total + gain * coefficient) * t
    return total


def _erf_parts(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where x is near zero, the series of erf(x) for there, and erfc(|x|) for elsewhere."""
    square = x * x
    series = x * (2 / math.sqrt(math.pi)) * (1 + square * (square * 0.1 - 1 / 3))
    return square < 0.02, series, _scaled_erfc(x, 1, 1) * torch.exp(-square)


def erf(x: Tensor) -> Tensor:
    is_small, series, tail = _erf_parts(x)
    return torch.where(is_small, series, torch.where(x < 0, tail - 1, 1 - tail))


def erfc(x: Tensor) -> Tensor:
    is_small, series, tail = _erf_parts(x)
    return torch.where(is_small, 1 - series, torch.where(x < 0, 2 - tail, tail))


def _normal(x: Tensor) -> tuple[Tensor, Tensor]:
    """Φ(x), with no cancellation in its left tail, and exp(−x²/2)."""
    bell = torch.exp(x * x * -0.5)
    tail = _scaled_erfc(x, math.sqrt(0.5), 0.5) * bell
    return torch.where(x < 0, tail, 1 - tail), bell


def _tanh_gate(x: Tensor) -> Tensor:
    return sigmoid(x * (_GELU_SCALE + x * x * (_GELU_SCALE * _GELU_CUBIC)))


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return x * (_tanh_gate(x) if approximate == "tanh" else _normal(x)[0])


def gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        gate = _tanh_gate(x)
        return grad * (gate + gate * (1 - gate) * x * (_GELU_SCALE + x * x * (3 * _GELU_SCALE * _GELU_CUBIC)))
    cumulative, bell = _normal(x)
    return grad * (cumulative + bell * x * (1 / math.sqrt(2 * math.pi)))


def _for_float32(form: Callable[..., Tensor], otherwise: Callable[..., Tensor] | None) -> Callable[..., Any]:
    @wraps(form)
    def either(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.dtype == torch.float32:
            return form(x, *args, **kwargs)
        return otherwise(x, *args, **kwargs) if otherwise else NotImplemented

    return either


def with_fast_forms(decompositions: dict[Any, Any]) -> dict[Any, Any]:
    """The compiler's table of decompositions, with ours in it."""
    forms: dict[Any, Callable[..., Tensor]] = {
        aten.tanh.default: tanh,
        aten.cosh.default: cosh,
        aten.sinh.default: sinh,
        aten.erf.default: erf,
        aten.erfc.default: erfc,
        aten.gelu.default: gelu,
        aten.gelu_backward.default: gelu_backward,
    }
    ours = {operator: _for_float32(form, decompositions.get(operator)) for operator, form in forms.items()}
    return decompositions | ours | {aten.sigmoid.default: sigmoid}
