"""What a calibration found."""

import dataclasses
import textwrap

import numpy as np

from jaxik.model import Model


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The outcome of `calibrate`. Pairs are (metres, radians); the second is NaN where only positions were measured.

    Attributes:
        model: The fitted model, which `jaxik.save` can write as URDF.
        changes, deviations: For each parameter that the data determine, by name: its change [m or rad], and the
            standard deviation of that.
        undetermined: The parameters whose effect the data cannot see, or cannot tell from that of the others. They
            keep their values, and the others stand in for them.
        errors: The distance and angle (..., 2) from the fitted model to each measurement; NaN for a missing one.
        outliers: Which measurements (...) are too far off for the noise.
        noise: The standard deviation on each axis of a measurement, as given or as estimated.
        rms, rms_before: The root mean square error, without the outliers, of the fitted model and of the given one.
        converged: Whether the fit settled.
    """

    model: Model
    changes: dict[str, float]
    deviations: dict[str, float]
    undetermined: tuple[str, ...]
    errors: np.ndarray
    outliers: np.ndarray
    noise: tuple[float, float]
    rms: tuple[float, float]
    rms_before: tuple[float, float]
    converged: bool

    def report(self) -> str:
        """The fit, the changes and the undetermined parameters, as text."""
        missing = int(np.isnan(self.errors[..., 0]).sum())
        width = max(map(len, self.changes), default=0)
        lines = [
            f"{self.outliers.size - missing} measurements, of which {self.outliers.sum()} are outliers"
            + (f"; {missing} more are missing" if missing else ""),
            f"RMS error {_pair(self.rms)}, from {_pair(self.rms_before)}; noise {_pair(self.noise)} on each axis",
            *([] if self.converged else ["The fit did not settle: check the units, the frame and the order of q."]),
            f"{len(self.changes)} parameters determined [mm or mrad]:",
            *(
                f"  {name:<{width}} {1e3 * change:+10.3f} +- {1e3 * self.deviations[name]:.3f}"
                for name, change in self.changes.items()
            ),
        ]
        if self.undetermined:
            lines.append(f"{len(self.undetermined)} that these data cannot determine, left as they were:")
            lines += textwrap.wrap(", ".join(self.undetermined), 100, initial_indent="  ", subsequent_indent="  ")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"Calibration(RMS {_pair(self.rms)}, {len(self.changes)} parameters, {self.outliers.sum()} outliers)"


def _pair(values: tuple[float, float]) -> str:
    return " and ".join(f"{1e3 * x:.4g} {unit}" for x, unit in zip(values, ("mm", "mrad"), strict=True) if x == x)
