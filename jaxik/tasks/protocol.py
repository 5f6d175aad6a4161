"""What solvers, trackers and reports ask of a task.

A task answers by private methods, because any other member of a public class would be a promise to its users. Other
packages go through these functions.
"""

from jaxik._core.pytrees import replace
from jaxik._core.typing import Array
from jaxik.model import Model
from jaxik.tasks.kin import Kin
from jaxik.tasks.residual import Residual
from jaxik.tasks.task import Bound, Contacts, ReachTest, Task, Term
from jaxik.tasks.velocity import Command


def for_model(task: Task, model: Model) -> Task:
    """The task, still batched, checked against `model` and in the form that `terms` expects."""
    return task._for_model(model)


def in_full(task: Task) -> Task:
    """The task with every row that it stands for, where a solver would take only the worst of several."""
    return task._in_full()


def terms(task: Task, kin: Kin) -> list[Term]:
    """The residual at the configuration that `kin` shows. Weights do not depend on that."""
    return task._terms(kin)


def contacts(task: Task, kin: Kin) -> Contacts | None:
    """The rows of its `terms` with their derivatives, if it is a task that keeps bodies apart. Those rows are dear."""
    return task._contacts(kin)


def tolerances(task: Task) -> tuple[Bound, Bound]:
    """The bounds on the linear and the angular error; None where there is none."""
    return task._tolerances()


def is_preference(task: Task) -> bool:
    """Whether tasks of its kind have no tolerance by default, as a `Posture` has none."""
    return task._preference


def as_preference(task: Task) -> Task:
    """The task with no tolerance. Unlike an infinite one, that is known while tracing, so nothing enforces it."""
    return replace(task, tolerance=(None, None))


def beyond_reach(task: Task, outside: ReachTest) -> Array | bool:
    """Whether it certainly cannot be met, by the test `outside`."""
    return task._beyond_reach(outside)


def label(task: Task) -> str:
    """Its name in a report."""
    return task._label()


def after(command: Command, kin: Kin, dt: Array) -> Task:
    """The task that holds after following a velocity command for `dt` [s] from the configuration that `kin` shows."""
    return command._after(kin, dt)


def argument_ranks(task: Residual) -> list[int]:
    """The core rank of each leaf of its `args`."""
    return task._field_ranks()["args"]
