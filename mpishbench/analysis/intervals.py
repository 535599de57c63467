"""Student's t, in the forms that the analyses share. Arguments may be arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats


def half_width(error: Any, freedom: Any, level: float = 0.95) -> Any:
    return error * stats.t.ppf((1 + level) / 2, freedom)


def combined(variances: Any, freedoms: Any) -> tuple[Any, Any]:
    """The standard error of a sum of independent means, and its Welch–Satterthwaite degrees of freedom."""
    variances, freedoms = np.asarray(variances, float), np.asarray(freedoms, float)
    with np.errstate(invalid="ignore", divide="ignore"):
        total = variances.sum(0)
        return np.sqrt(total), np.where(total == 0, 1, total**2 / (variances**2 / freedoms).sum(0))


def mean_interval(values: Sequence[float] | np.ndarray) -> tuple[float, float, float]:
    """The mean and its 95% interval. One value is its own interval."""
    mean, count = float(np.mean(values)), len(values)
    half = half_width(np.std(values, ddof=1) / count**0.5, count - 1) if count > 1 else 0
    return mean, mean - half, mean + half


def difference_interval(after: np.ndarray, before: np.ndarray) -> tuple[float, float, float]:
    """The difference of two independent means and its 95% interval, by Welch."""
    both, difference = (after, before), after.mean() - before.mean()
    half = half_width(*combined([x.var(ddof=1) / len(x) for x in both], [len(x) - 1 for x in both]))
    return difference, difference - half, difference + half
