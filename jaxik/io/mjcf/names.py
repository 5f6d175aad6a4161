"""Names for the parts of a compiled model. In MJCF they are optional, and a site may share a body's."""

from jaxik.io.mjcf.compiling import MjModel
from jaxik.io.naming import distinct


class Names:
    """The names of the `bodies`, `sites`, `joints`, `tendons` and `geoms`, by MuJoCo's indices."""

    def __init__(self, m: MjModel) -> None:
        self.bodies = distinct([m.body(i).name or f"body_{i}" for i in range(m.nbody)])
        self._taken = set(self.bodies)
        sites = [m.site(i).name or f"site_{i}" for i in range(m.nsite)]
        self.sites = [self.frame(f"{name}_site" if name in self._taken else name) for name in sites]
        self.joints = distinct([m.joint(j).name or f"{self.bodies[m.jnt_bodyid[j]]}_joint" for j in range(m.njnt)])
        self.tendons = [m.tendon(t).name or f"tendon_{t}" for t in range(m.ntendon)]
        self.geoms = [m.geom(g).name or f"geom_{g}" for g in range(m.ngeom)]

    def frame(self, wanted: str) -> str:
        """A name for one more frame."""
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted
