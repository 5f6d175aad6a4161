"""Plots and animations on matplotlib (the extra `viz`), and a live viewer on viser (the extra `viewer`)."""

from jaxik.viz.charts import plot_contacts, plot_errors, plot_joints, plot_reach
from jaxik.viz.drawing import draw
from jaxik.viz.live.viewer import Viewer
from jaxik.viz.movies import Movie, animate

__all__ = ["Movie", "Viewer", "animate", "draw", "plot_contacts", "plot_errors", "plot_joints", "plot_reach"]
