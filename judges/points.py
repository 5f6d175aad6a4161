"""A capture as a pose estimator would give it, and how near a fit comes to the truth."""

import numpy as np

import jaxik as jk

NOISE = 0.015  # [m], of each coordinate
GAP = 10  # keys
# Seventeen points as in Human3.6M, by the bones of a CMU capture.
PARENTS = {"Hips": None, "Spine": "Hips", "Spine1": "Spine", "Neck1": "Spine1", "Head": "Neck1"}
for side in "Left", "Right":
    for chain in ["Hips", "UpLeg", "Leg", "Foot"], ["Spine1", "Arm", "ForeArm", "Hand"]:
        names = [chain[0], *(side + bone for bone in chain[1:])]
        PARENTS |= dict(zip(names[1:], names, strict=False))


def points_of(clip: jk.Clip) -> np.ndarray:
    """Its points (keys, 17, 3)."""
    return np.asarray(jk.fk(clip.model, clip.q, list(PARENTS), backend="vmap").pos, float)


def spoilt(truth: np.ndarray, seed: int, outliers: float = 0.01) -> np.ndarray:
    """With noise, a share of outliers that are 0.3 m off in each coordinate, and gaps in a tenth of each track."""
    rng = np.random.default_rng(seed)
    keys, count, _ = truth.shape
    deviations = np.where(rng.random((keys, count, 1)) < outliers, 0.3, NOISE)
    seen = truth + deviations * rng.normal(size=truth.shape)
    for point in range(count):
        for start in 2 * GAP * rng.choice(keys // (2 * GAP) - 1, max(keys // (10 * GAP), 1), replace=False):
            seen[start + GAP + point % GAP :, point][:GAP] = np.nan
    return seen


def judge(found: np.ndarray, truth: np.ndarray, seen: np.ndarray) -> tuple[float, float, float]:
    """The mean error [mm], that in the gaps, and the mean acceleration over the true one."""
    errors = 1000 * np.linalg.norm(found - truth, axis=-1)
    ours, true = (np.linalg.norm(np.diff(x, 2, 0), axis=-1).mean() for x in (found, truth))
    return errors.mean(), errors[np.isnan(seen[..., 0])].mean(), ours / true
