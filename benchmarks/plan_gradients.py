"""The derivatives of plans among clutter, against central differences in float64.

    python benchmarks/plan_gradients.py PROBLEMS.json --every 5

Each problem's start and obstacles move in a random direction. The results are the path's length and its midpoint.
Every plan starts from the same optimum, so that none lands in another.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import planning

from jaxik import trajectory
from jaxik._core import progress
from jaxik._core.pytrees import replace
from jaxik.collision import solids

STEP = 3e-4
ITERATIONS = 300


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    options = planning.arguments(__doc__).parse_args()
    model, body, problems = planning.load(options)
    rng = np.random.default_rng(options.seed)

    def outcome(t: Any, start: Any, goal: Any, scene: Any, turn: Any, shift: Any, initial: Any) -> Any:
        scene = replace(scene, _solids=jnp.asarray(scene._solids).at[:, solids.POS].add(t * shift[None]))
        result = trajectory.plan(model, start + t * turn, goal, body, scene, initial=initial, iterations=ITERATIONS)
        return jnp.append(result.trajectory.path(0.5), result.trajectory.length), result

    @jax.jit
    def at(t: Any, *problem: Any) -> Any:
        return jax.jvp(lambda t: outcome(t, *problem), (t,), (1.0,), has_aux=True)

    errors = []
    for problem in progress.bar(problems, label="differentiating", unit="problem"):
        given = problem["start"], problem["goal"], problem["scene"], rng.normal(0, 0.3, model.nq), rng.normal(0, 0.1, 3)
        first = trajectory.plan(model, *given[:2], body, given[2], iterations=ITERATIONS)
        _, slope, result = at(0.0, *given, first.trajectory)
        if result.success:
            before, after = (at(t, *given, result.trajectory)[0] for t in (-STEP, STEP))
            difference = (after - before) / (2 * STEP)
            errors.append(np.linalg.norm(slope - difference) / np.linalg.norm(difference))
    print(f"{np.sum(np.array(errors) < 0.02)} of {len(errors)} are within 2%, with a median of {np.median(errors):.2%}")
    print("the largest errors:", *(f"{error:.0%}" for error in sorted(errors)[-10:]))


if __name__ == "__main__":
    main()
