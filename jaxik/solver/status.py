"""How a solve ended, and that in words."""

import enum

import numpy as np

from jaxik._core.typing import AnyArray


class Status(enum.IntEnum):
    """How a solve, a tracker's step or a plan ended. A solve's `q` is finite and within the limits, whatever it is."""

    SUCCESS = 0
    """Every task with a tolerance is within it, and the rest have settled. A trajectory may be run."""
    RELAXED = 1
    """Not a success, but within the `relaxed` tolerance."""
    COMPROMISE = 2
    """Settled at the least cost found, between tasks that conflict."""
    OUT_OF_REACH = 3
    """A goal lies beyond the chain's length, or beyond what joints, limits and obstacles allowed from every start."""
    SINGULAR = 4
    """Stalled at a singular pose, with no restart allowed."""
    NOT_CONVERGED = 5
    """Still moving when the iterations ran out."""
    INVALID = 6
    """An input is not finite, or a quaternion is zero. `q` is the start."""
    IMPRECISE = 7
    """As near as this dtype can tell, which is too coarse for the tolerance."""
    EXHAUSTED = 8
    """`solve_many` found no further distinct solution; `q` repeats an earlier one."""
    COLLISION = 9
    """A path comes closer than the margin to an obstacle, or to the robot itself."""
    START_COLLIDES = 10
    """A path's start does."""
    GOAL_COLLIDES = 11
    """Its goal, or a via point, does."""
    JOINT_LIMIT = 12
    """A path passes a joint's limit."""
    TASK_MISSED = 13
    """A task that is held or followed along a path is out of its tolerance."""
    JUMP = 14
    """A path cannot be followed further on the same branch."""
    UNPROVEN = 15
    """No collision was seen, but a path grazes something for too long to prove that there is none."""
    RATE_LIMIT = 16
    """A motion passes a limit on velocity, acceleration or jerk, or those limits keep a tool under its set speed."""
    EFFORT_LIMIT = 17
    """A motion needs more torque or force than a joint may give."""
    SLIP = 18
    """A path would have a differential-drive base slide sideways."""


def in_words(status: AnyArray | int) -> str:
    """The name of one status, for a sentence."""
    return Status(int(status)).name.lower().replace("_", " ")


def tally(statuses: AnyArray) -> str:
    """How many there are of each status.

    >>> tally([0, 3, 0])
    '2 success, 1 out of reach'
    """
    return counts_in_words(np.bincount(np.ravel(statuses), minlength=len(Status)))


def counts_in_words(counts: AnyArray) -> str:
    """The tally of `counts`, which are indexed by status."""
    return ", ".join(f"{counts[status]:,} {in_words(status)}" for status in Status if counts[status])
