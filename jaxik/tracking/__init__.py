"""Following moving targets within the limits of position, velocity and acceleration: iTaSC's simulation mode."""

from jaxik.tracking.state import TrackerInfo, TrackerState
from jaxik.tracking.tracker import Tracker

__all__ = ["Tracker", "TrackerInfo", "TrackerState"]
