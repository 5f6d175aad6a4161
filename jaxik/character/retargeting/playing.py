"""Playing clips of any lengths side by side, by one compiled program."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import progress
from jaxik._core.compiled import jit
from jaxik._core.pytrees import cast, choose
from jaxik._core.typing import Array
from jaxik.character.retargeting import imitation
from jaxik.character.retargeting.imitation import Moment, Outcome
from jaxik.character.retargeting.sample import Sample
from jaxik.character.retargeting.target import Target
from jaxik.tasks import Task

_WIDTH = 16  # clips in one call, which fill the widest vectors of a CPU
_BLOCK = 32  # keys in one call. Between calls, a clip that has ended makes way for the next

Extra = Sequence[Task] | Callable[[Array], Sequence[Task]]


class Take(NamedTuple):
    """What is played: the times (keys,) [s], the source's time that each shows, and the samples there."""

    times: np.ndarray
    shown: np.ndarray
    samples: Sample


def play(target: Target, clips: Sequence[Take], extra: Extra) -> list[Outcome]:
    """The outcomes (keys,) for each clip. The longest go first, so that all end about together."""
    dtype = jnp.result_type(float)
    fixed, timed = ((), extra) if callable(extra) else (tuple(extra), None)
    target = jax.device_put(cast(target, dtype))
    waiting = collections.deque(sorted(range(len(clips)), key=lambda i: -len(clips[i].times)))
    places: list[tuple[int, int] | None] = [None] * _WIDTH  # the clip in each, and its next key
    blocks: list[list[Outcome]] = [[] for _ in clips]
    moments = None
    with progress.bar(total=sum(len(clip.times) for clip in clips), label="retargeting", unit="key") as bar:
        while any(places := [place or ((waiting.popleft(), 0) if waiting else None) for place in places]):
            parts = [_block(clips[place[0]], place[1]) if place else None for place in places]
            some = next(part for part in parts if part)
            idle = (some[0], np.zeros(_BLOCK), *some[2:])  # a step of no time does nothing
            block = jax.tree.map(lambda *x: np.stack(x, 1, dtype=dtype), *(part or idle for part in parts))
            if any(place and not place[1] for place in places):
                begun = _begun(timed, target, block, fixed)
            moments, outcomes = _played(timed, target, moments or begun, begun, block, fixed)
            outcomes = jax.device_get(outcomes)
            for lane, (clip, key) in ((lane, place) for lane, place in enumerate(places) if place):
                count = min(_BLOCK, len(clips[clip].times) - key)
                blocks[clip].append(Outcome(*(x[:count, lane] for x in outcomes)))
                places[lane] = (clip, key + count) if key + count < len(clips[clip].times) else None
                bar.update(count)
    return [jax.tree.map(lambda *x: np.concatenate(x), *parts) for parts in blocks]


def _block(clip: Take, first: int) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray]:
    """The samples from a key on, the time since each one's last, whether it has one, and the times shown."""
    times, shown, samples = clip
    keys = first + np.arange(_BLOCK)
    known = np.minimum(keys, len(times) - 1)
    later = np.maximum(known, 1)
    dt = np.where(keys < len(times), times[later] - times[later - 1], 0)
    return Sample(*(x[known] for x in samples)), dt, keys > 0, shown[known]


def _tasks(timed: Any, fixed: Sequence[Task], time: Array) -> list[Task]:
    tasks = fixed if timed is None else timed(time)
    return [tasks] if isinstance(tasks, Task) else list(tasks)


@jit(static_argnums=0)
def _begun(timed: Any, target: Target, block: Any, fixed: Sequence[Task]) -> Moment:
    """The moments before a block, as if all its clips began there."""

    def begin(sample: Sample, time: Array) -> Moment:
        return imitation.begin(target, sample, _tasks(timed, fixed, time))

    samples, _, _, times = jax.tree.map(lambda x: x[0], block)
    return jax.vmap(begin)(samples, times)


@jit(static_argnums=0)
def _played(
    timed: Any, target: Target, moments: Moment, begun: Moment, block: Any, fixed: Sequence[Task]
) -> tuple[Moment, Outcome]:
    """A block's last moments, and its outcomes. Clips that begin with it start from `begun`."""

    def advance(last: Moment, key: Any) -> tuple[Moment, Outcome]:
        sample, dt, going, time = key
        return imitation.advance(target, last, sample, dt, going, _tasks(timed, fixed, time))

    moments = jax.vmap(choose)(block[2][0] > 0, moments, begun)
    return jax.lax.scan(jax.vmap(advance), moments, block)
