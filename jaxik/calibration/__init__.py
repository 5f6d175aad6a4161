"""Calibration: a model's geometry, fitted to measurements."""

from jaxik.calibration.calibrate import calibrate
from jaxik.calibration.result import Calibration

__all__ = ["Calibration", "calibrate"]
