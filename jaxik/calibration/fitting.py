"""Robust least squares with a Gaussian prior, by reweighted Gauss-Newton steps.

For errors `e` of the values `x`, a loss `rho` and its threshold `c`, it minimises

    c^2 sum(rho(|e|^2 / (c noise)^2)) + |x / prior|^2
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_STEPS = 200  # at most; reweighting converges only linearly
_HALVINGS = 20  # of a step in the line search, down to a millionth of it
_SETTLED = 1e-2  # the length of a step, in standard deviations of the values, that no longer matters
_MEDIAN = 1.538  # of the length of three standard normal numbers
_THRESHOLD = 4.0  # in units of the noise, beyond which a robust loss gives way; Gaussian errors pass it once in 900
_LEAST_NOISE = 1e-9  # [m or rad], so that exact data do not get an infinite weight
_LEAST_REDUNDANCY = 0.05  # keeps the estimate of the noise finite where the fit absorbs nearly all of it
# A value is determined if its column is this long, since its deviation is then `prior / sqrt(1 + 3)`; and if more of it
# is left than rounding would leave of a column that others explain.
_INFORMATIVE = np.sqrt(3)
_DEPENDENT = 1e-7
_PIVOT = 0.3  # of the longest column: any that is as long may go first, which trades stability for the given order

# For each loss, as functions of the squared error over the squared threshold: its value, and its slope.
LOSSES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], ...]] = {
    "cauchy": (np.log1p, lambda s: 1 / (1 + s)),
    "huber": (lambda s: np.where(s < 1, s, 2 * np.sqrt(s) - 1), lambda s: np.maximum(s, 1) ** -0.5),
    "squared": (lambda s: s, np.ones_like),
}


class Fit(NamedTuple):
    """The best `values` (p,), the `noise` (kinds,), and the `information` (rows, p): the whitened Jacobian."""

    values: np.ndarray
    noise: np.ndarray
    information: np.ndarray
    converged: bool


@dataclasses.dataclass(frozen=True)
class Regression:
    """Errors that come in threes, of one or more kinds, each kind with its own noise.

    Attributes:
        errors: From values (p,) to errors (n, kinds, 3).
        jacobian: From values to the derivative (n, kinds, 3, p) of those.
        prior: The standard deviation (p,) of the values about zero.
    """

    errors: Callable[[np.ndarray], np.ndarray]
    jacobian: Callable[[np.ndarray], np.ndarray]
    prior: np.ndarray
    loss: str

    def fit(self, values: np.ndarray, free: np.ndarray, noise: np.ndarray | None = None) -> Fit:
        """Improve the `free` (p,) of `values`. A `noise` of None is estimated from the median error."""
        # The estimate starts large and shrinks with the errors, so that a poor start is not taken for outliers.
        fit = self._descend(values, free, None)
        return fit if noise is None else self._descend(fit.values, free, noise)

    def _descend(self, values: np.ndarray, free: np.ndarray, noise: np.ndarray | None) -> Fit:
        """Each step minimises `|W (e + J step)|^2 + |(x + step) / prior|^2` by QR, with `W = sqrt(rho') / noise`."""
        redundancy = np.ones(1)
        for _ in range(_STEPS):
            errors = self.errors(values)
            lengths = np.linalg.norm(errors, axis=-1)
            estimate = np.maximum(np.median(lengths, 0) / (_MEDIAN * np.sqrt(redundancy)), _LEAST_NOISE)
            scale = estimate if noise is None else noise
            slopes = LOSSES[self.loss][1]((lengths / (_THRESHOLD * scale)) ** 2)
            weights = (np.sqrt(slopes) / scale)[..., None]
            information = (weights[..., None] * self.jacobian(values)).reshape(errors.size, -1)
            basis, triangle = np.linalg.qr(self._stacked(information, free))
            projected = -basis.T @ np.concatenate([(weights * errors).ravel(), (values / self.prior)[free]])
            step = np.zeros_like(values)
            step[free] = np.linalg.solve(triangle, projected) * self.prior[free]
            # The fit absorbs some of the noise, so the errors show only the share `1 - leverage` of its variance.
            leverage = (basis[: errors.size] ** 2).sum(-1).reshape(errors.shape).mean((0, 2))
            redundancy = np.maximum(1 - leverage, _LEAST_REDUNDANCY)
            if np.linalg.norm(projected) < _SETTLED or (better := self._line_search(values, step, scale)) is None:
                return Fit(values, scale, information, True)
            values = better
        return Fit(values, scale, information, False)

    def _line_search(self, values: np.ndarray, step: np.ndarray, noise: np.ndarray) -> np.ndarray | None:
        """The first of `values + step / 2^k` that lowers the cost, if any does."""
        cost = self._cost(values, noise)
        trials = (values + share * step for share in 0.5 ** np.arange(_HALVINGS))
        return next((trial for trial in trials if self._cost(trial, noise) < cost), None)

    def determined(self, fit: Fit) -> np.ndarray:
        """A mask (p,) of values with distinct effects, each large enough to halve its prior deviation.

        It is Gram-Schmidt with threshold pivoting: among those with much effect left, the earliest goes first.
        """
        columns = np.transpose(np.linalg.qr(fit.information * self.prior, mode="r"))
        found = np.zeros(len(columns), bool)
        least = np.maximum(_INFORMATIVE, _DEPENDENT * np.linalg.norm(columns, axis=-1))
        while ((lengths := np.linalg.norm(columns, axis=-1) * ~found) > least).any():
            i = np.argmax((lengths > least) & (lengths >= _PIVOT * lengths[lengths > least].max()))
            found[i] = True
            columns = columns - np.outer(columns @ columns[i], columns[i]) / lengths[i] ** 2
        return found

    def deviations(self, fit: Fit, free: np.ndarray) -> np.ndarray:
        """The standard deviation of each of the `free` values: the root of the diagonal of `(R^T R)^-1`."""
        triangle = np.linalg.qr(self._stacked(fit.information, free), mode="r")
        return np.linalg.norm(np.linalg.inv(triangle), axis=-1) * self.prior[free]

    def _stacked(self, information: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The rows of the data, then of the prior, for values in units of the prior."""
        return np.concatenate([(information * self.prior)[:, free], np.eye(free.sum())])

    def _cost(self, values: np.ndarray, noise: np.ndarray) -> float:
        """The objective at the top of this module."""
        squares = (self.errors(values) ** 2).sum(-1) / (_THRESHOLD * noise) ** 2
        return _THRESHOLD**2 * LOSSES[self.loss][0](squares).sum() + ((values / self.prior) ** 2).sum()
