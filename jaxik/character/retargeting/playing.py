"""Playing clips of any lengths side by side, by one compiled program."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import progress
from jaxik._core.arguments import concrete, is_traced, library
from jaxik._core.compiled import jit
from jaxik._core.pytrees import cast, choose
from jaxik._core.typing import Array
from jaxik.character.retargeting import imitation, pacing, stepping
from jaxik.character.retargeting.sample import POINTS, SHOULDER, TIP, Sample
from jaxik.character.retargeting.stepping import Moment, Outcome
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
    """The outcomes (keys,) for each clip: in NumPy, unless they are being differentiated."""
    if not clips:
        return []
    dtype = jnp.result_type(float)
    fixed, timed = ((), extra) if callable(extra) else (tuple(extra), None)
    target = jax.device_put(cast(target, dtype))
    counts = [len(clip.times) for clip in clips]
    firsts = np.cumsum([0, *counts])
    places = _places(counts)
    # The key of each step and lane. An idle lane takes a step of no time, which does nothing.
    keys = np.zeros((_BLOCK * (max(steps.stop - 1 for steps, _ in places) // _BLOCK + 1), _WIDTH), int)
    busy = np.zeros(keys.shape, bool)
    for place, first, stop in zip(places, firsts, firsts[1:], strict=False):
        keys[place] = np.arange(first, stop)
        busy[place] = True
    xp = library(clips)
    samples, dt, going, shown = jax.tree.map(lambda *x: xp.concatenate(x).astype(dtype), *map(_keyed, clips))

    moments = None
    blocks = []
    with progress.bar(total=sum(counts), label="retargeting", unit="key") as bar:
        for own, working in zip(keys.reshape(-1, _BLOCK, _WIDTH), busy.reshape(-1, _BLOCK, _WIDTH), strict=True):
            block = Sample(*(x[own] for x in samples)), dt[own] * working, going[own], shown[own]
            if (working[0] & np.isin(own[0], firsts)).any():
                begun = _begun(timed, target, block, fixed)
            moments, outcomes = _played(timed, target, moments or begun, begun, block, fixed)
            blocks.append(outcomes if is_traced(outcomes) else concrete(outcomes))
            bar.update(int(working.sum()))
    whole = jax.tree.map(lambda *x: library(x).concatenate(x), *blocks)
    return [Outcome(*(x[place].copy() for x in whole)) for place in places]


def _places(counts: Sequence[int]) -> list[tuple[slice, int]]:
    """The steps and the lane of each clip. The longest go first, so that all lanes end about together."""
    free = [(0, lane) for lane in range(_WIDTH)]  # from which step on
    places = {}
    for clip in sorted(range(len(counts)), key=lambda i: -counts[i]):
        start, lane = heapq.heappop(free)
        places[clip] = slice(start, start + counts[clip]), lane
        heapq.heappush(free, (start + counts[clip] + -counts[clip] % _BLOCK, lane))
    return [places[clip] for clip in range(len(counts))]


def _keyed(clip: Take) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray]:
    """For each key: its sample, the time since the last, whether there is one, and the time shown."""
    dt = np.diff(clip.times)
    return _foreseen(clip), np.concatenate([dt[:1], dt]), np.arange(len(clip.times)) > 0, clip.shown


def _foreseen(clip: Take) -> Sample:
    """The samples with the arms ahead by as much as a step lets them trail."""
    keys, share = pacing.between_keys(clip.times, np.minimum(clip.times + imitation.LAG, clip.times[-1]))
    points = clip.samples.points
    arms = np.isin(range(len(POINTS)), range(SHOULDER, TIP + 1))[None, None, :, None]
    ahead = points[keys] + (points[keys + 1] - points[keys]) * share[:, None, None, None]
    return clip.samples._replace(points=library(points).where(arms, ahead, points))


def _tasks(timed: Any, fixed: Sequence[Task], time: Array) -> list[Task]:
    tasks = fixed if timed is None else timed(time)
    return [tasks] if isinstance(tasks, Task) else list(tasks)


@jit(static_argnums=0)
def _begun(timed: Any, target: Target, block: Any, fixed: Sequence[Task]) -> Moment:
    """The moments before a block, as if all its clips began there."""

    def begin(sample: Sample, time: Array) -> Moment:
        return stepping.begin(target, sample, _tasks(timed, fixed, time))

    samples, _, _, times = jax.tree.map(lambda x: x[0], block)
    return jax.vmap(begin)(samples, times)


@jit(static_argnums=0)
def _played(
    timed: Any, target: Target, moments: Moment, begun: Moment, block: Any, fixed: Sequence[Task]
) -> tuple[Moment, Outcome]:
    """A block's last moments, and its outcomes. Clips that begin with it start from `begun`."""

    def advance(last: Moment, key: Any) -> tuple[Moment, Outcome]:
        sample, dt, going, time = key
        return stepping.advance(target, last, sample, dt, going, _tasks(timed, fixed, time))

    moments = jax.vmap(choose)(block[2][0] > 0, moments, begun)
    return jax.lax.scan(jax.vmap(advance), moments, block)
