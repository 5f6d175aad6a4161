"""Retargeting frame by frame, with contacts found from the last frame alone."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxik._core.compiled import jit
from jaxik._core.pytrees import cast, choose
from jaxik._core.typing import Array
from jaxik.character.retargeting import contacts, stepping
from jaxik.character.retargeting.sample import FEET, Sample
from jaxik.character.retargeting.source import Source
from jaxik.character.retargeting.stepping import Moment
from jaxik.character.retargeting.target import Target
from jaxik.kinematics import fk
from jaxik.model import Model
from jaxik.tasks import Task


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RetargeterState:
    """What `Retargeter.step` remembers."""

    _moment: Moment
    _sample: Sample
    _going: Array


@jit
def init(target: Target, source: Source, model: Model, q: Array, tasks: tuple[Task, ...]) -> RetargeterState:
    """The state before the first configuration `q` of the source's `model`."""
    target = cast(target, jnp.result_type(float))
    sample = source.sample(fk(model, q))
    sample = sample._replace(grip=contacts.resting(sample.points, 0 * sample.points).astype(sample.grip.dtype))
    return RetargeterState(stepping.begin(target, sample, tasks), sample, jnp.zeros(()))


@jit
def step(
    target: Target,
    source: Source,
    model: Model,
    q: Array,
    tasks: tuple[Task, ...],
    state: RetargeterState,
    dt: Array,
    flags: Array | None,
) -> tuple[RetargeterState, Array]:
    """The next state, and the robot's configuration. The `flags` (2,) replace the contacts found for the feet."""
    target = cast(target, jnp.result_type(float))
    last = state._sample
    sample = source.sample(fk(model, q))
    contact = contacts.resting(sample.points, (sample.points - last.points) / dt)
    contact = contact if flags is None else jnp.asarray(contact).at[FEET].set(flags != 0)
    sample = sample._replace(grip=contacts.gripping(last.grip, contact, dt))
    moment, outcome = stepping.advance(target, state._moment, sample, dt, state._going, tasks)
    state = choose(jnp.isfinite(outcome.penetration), RetargeterState(moment, sample, jnp.ones(())), state)
    return state, outcome.q
