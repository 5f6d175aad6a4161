"""Robust least squares with a Gaussian prior, by reweighted Gauss-Newton steps."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_STEPS = 200
_MEDIAN = 1.538  # of the length of three standard normal numbers
_KNEE = 4.0  # the length of an error, in units of the noise, beyond which a robust loss gives way
_QUIET = 1e-9  # the least noise [m or rad] that is believed

# For each loss, as functions of the squared error over the squared knee: its value, and its slope.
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
        spare = 1.0
        for _ in range(_STEPS):
            errors = self.errors(values)
            lengths = np.linalg.norm(errors, axis=-1)
            scale = np.maximum(np.median(lengths, 0) / (_MEDIAN * np.sqrt(spare)), _QUIET) if noise is None else noise
            weights = (np.sqrt(LOSSES[self.loss][1]((lengths / (_KNEE * scale)) ** 2)) / scale)[..., None]
            information = (weights[..., None] * self.jacobian(values)).reshape(errors.size, -1)
            basis, triangle = np.linalg.qr(self._stacked(information, free))
            gain = -basis.T @ np.concatenate([(weights * errors).ravel(), (values / self.prior)[free]])
            # The fit absorbs some of the noise, so the errors show only this share of its variance.
            spare = np.maximum(1 - (basis[: errors.size] ** 2).sum(-1).reshape(errors.shape).mean((0, 2)), 0.05)
            step = np.zeros_like(values)
            step[free] = np.linalg.solve(triangle, gain) * self.prior[free]
            cost = self._cost(values, scale)
            shares = (share for share in 0.5 ** np.arange(20) if self._cost(values + share * step, scale) < cost)
            if np.linalg.norm(gain) < 1e-2 or (share := next(shares, None)) is None:
                return Fit(values, scale, information, True)
            values = values + share * step
        return Fit(values, scale, information, False)

    def determined(self, fit: Fit) -> np.ndarray:
        """A mask (p,) of values with distinct effects, each large enough to halve its prior deviation.

        It is Gram-Schmidt with threshold pivoting: among those with much effect left, the earliest goes first.
        """
        columns = np.transpose(np.linalg.qr(fit.information * self.prior, mode="r"))
        found = np.zeros(len(columns), bool)
        least = np.maximum(np.sqrt(3), 1e-7 * np.linalg.norm(columns, axis=-1))
        while ((lengths := np.linalg.norm(columns, axis=-1) * ~found) > least).any():
            i = np.argmax((lengths > least) & (lengths >= 0.3 * lengths[lengths > least].max()))
            found[i] = True
            columns = columns - np.outer(columns @ columns[i], columns[i]) / lengths[i] ** 2
        return found

    def deviations(self, fit: Fit, free: np.ndarray) -> np.ndarray:
        """The standard deviation of each of the `free` values."""
        triangle = np.linalg.qr(self._stacked(fit.information, free), mode="r")
        return np.linalg.norm(np.linalg.inv(triangle), axis=-1) * self.prior[free]

    def _stacked(self, information: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The rows of the data, then of the prior, for values in units of the prior."""
        return np.concatenate([(information * self.prior)[:, free], np.eye(free.sum())])

    def _cost(self, values: np.ndarray, noise: np.ndarray) -> float:
        squares = (self.errors(values) ** 2).sum(-1) / (_KNEE * noise) ** 2
        return _KNEE**2 * LOSSES[self.loss][0](squares).sum() + ((values / self.prior) ** 2).sum()
