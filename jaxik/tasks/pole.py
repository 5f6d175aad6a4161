"""Choose the plane in which a chain bends."""

import jax.numpy as jnp

from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import ArrayField, OptionalField
from jaxik.spatial import rotations
from jaxik.tasks.kin import Kin
from jaxik.tasks.task import Task, Term, located

# The product of the sines of the pole and the facing direction, each from the line, below which rounding decides the
# angle between them: about 100 eps in float32.
_ON_THE_LINE = 1e-5


@pytree
class Pole(Task):
    """Roll the chain from `frame` to `tip` until it faces the pole target `pos` (..., 3) [m].

    Seen along the line from `frame` to `tip`, the direction `(cos(angle), 0, sin(angle))` of `frame` points at the
    pole, as in Blender. It is a task like any other, so it holds in the result and uses only the joints' own freedom.
    It asks for nothing while the pole, or that direction, lies on the line.

    Attributes:
        angle: The pole angle (...) [rad].
        point: The end of the line (..., 3) [m], in the axes of `tip`; by default its origin.
    """

    frame: str = static()
    tip: str = static()
    pos: ArrayField = data(3)
    angle: ArrayField = data(default=0.0, kw_only=True)
    point: OptionalField = data(3, default=None, kw_only=True)

    def _terms(self, kin: Kin) -> list[Term]:
        """`r = atan2(|l| l . (p x f), (l x p) . (l x f))`: the angle about the line `l`, from the pole `p` to `f`."""
        root = kin.pose(self.frame)
        line = located(kin, self.tip, self.point) - root.pos
        local = jnp.stack([jnp.cos(self.angle), 0 * self.angle, jnp.sin(self.angle)]).astype(line.dtype)
        facing = rotations.rotate(root.quat, local)
        to_pole = self.pos - root.pos
        cosine = (rotations.cross(line, to_pole) * rotations.cross(line, facing)).sum(keepdims=True)
        sine = (line * rotations.cross(to_pole, facing)).sum(keepdims=True) * rotations.norm(line)
        noise = _ON_THE_LINE * (line * line).sum() * rotations.norm(to_pole)
        undefined = sine * sine + cosine * cosine <= noise * noise
        return [Term(jnp.arctan2(jnp.where(undefined, 0, sine), jnp.where(undefined, 1, cosine)), angular=True)]
