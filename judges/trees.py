"""Seeded random models."""

from collections.abc import Sequence

import numpy as np

import jaxik as jk

KINDS = ("revolute", "continuous", "prismatic", "planar", "ball", "swing", "free", "fixed", "mimic")


def random_tree(seed: int, kinds: Sequence[str] = KINDS, scale: float = 1.0, chain: bool = False) -> jk.Model:
    """A tree with one joint of each of `kinds`, in random order, and a frame `tip` at the end of its last branch."""
    rng = np.random.default_rng(seed)
    links, scalars = [jk.Link("root", mass=1.0)], []
    for i, kind in enumerate(rng.permutation(kinds).tolist()):
        size = scale if kind == "prismatic" else 2.0
        limits = {"lower": -size * rng.uniform(0.3, 1), "upper": size * rng.uniform(0.3, 1), "max_velocity": 2.0}
        if kind == "mimic":
            mimic = jk.Mimic(rng.choice(scalars).item(), rng.uniform(-1, 1), 0.1) if scalars else None
            kind, limits = "revolute", {"mimic": mimic}
        joint = jk.Joint(f"j{i}", kind, rng.normal(size=3), **({} if kind in ("free", "planar") else limits))
        if kind in ("revolute", "prismatic"):
            scalars.append(joint.name)
        parent = links[-1] if chain or rng.random() < 0.7 else links[rng.integers(len(links))]
        pos, com = scale * rng.uniform(-0.3, 0.3, (2, 3))
        links.append(jk.Link(f"f{i}", parent.name, joint, pos, rng.normal(size=4), rng.uniform(0.1, 2), com))
    return jk.Model.from_links([*links, jk.Link("tip", links[-1].name, pos=scale * rng.uniform(-0.3, 0.3, 3))])
