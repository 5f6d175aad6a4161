import jax
import numpy as np
import pytest

import jaxik as jk
from jaxik.tasks import Kin, protocol

ConvexHull = pytest.importorskip("scipy.spatial").ConvexHull
BODY = jk.robots.humanoid()
SOLE = [[-0.05, -0.03, 0], [-0.05, 0.03, 0], [0.15, -0.03, 0], [0.15, 0.03, 0]]


@jax.jit
@jax.vmap
def excess(points, contact, centre):
    (term,) = protocol.terms(jk.SupportPolygon(points, contact=contact), Kin(BODY, BODY.home, {}, centre))
    return term.value.max()


def test_the_polygon_is_qhulls():
    rng = np.random.default_rng(0)
    points, centres = rng.uniform(-0.3, 0.3, (300, 8, 3)), rng.uniform(-0.2, 0.2, (300, 3))
    points[:100] = np.round(points[:100], 1)  # with repeats, and points along edges
    contact = rng.permuted(np.tile(np.arange(8) < 6, (300, 1)), axis=1)
    hulls = [ConvexHull(own[flags, :2]).equations for own, flags in zip(points, contact, strict=True)]
    wanted = np.array([(hull @ [*centre[:2], 1]).max() for hull, centre in zip(hulls, centres, strict=True)])
    found, inside = np.asarray(excess(points, contact, centres)), wanted < 0
    assert 50 < inside.sum() < 250 and (found[~inside] >= wanted[~inside] - 1e-5).all()
    np.testing.assert_allclose(found[inside], wanted[inside], atol=1e-5)


def test_a_line_a_point_and_nothing():
    points = np.tile([[0.0, 0, 0], [1, 1, 0]], (5, 1, 1))
    contact = np.array([[1, 1], [1, 1], [1, 1], [1, 0], [0, 0]])
    centres = np.array([[0.5, 0.5, 1], [0.5, 0.6, 1], [1.2, 1.2, 1], [0.3, 0, 1], [5, 5, 1]])
    np.testing.assert_allclose(excess(points, contact, centres), [0, 0.1 / 2**0.5, 0.2, 0.3, -1], atol=1e-6)
    with pytest.raises(jk.JaxikError, match="one for each of its 4 points"):
        jk.SupportPolygon(SOLE, frames=["left_foot", "right_foot"])


@pytest.mark.parametrize("tracked", [False, True])
def test_the_weight_shifts_just_onto_one_foot(tracked):
    links = [
        jk.Link("foot", None, pos=[0.5, 0, 0]),
        jk.Link("leg", "foot", jk.Joint("ankle", axis=[0, 1, 0]), mass=1.0, com=[0, 0, 1]),
    ]
    pendulum = jk.Model.from_links(links)
    tasks = [jk.SupportPolygon(SOLE, frames="foot", margin=0.02), jk.Posture(np.array([1.0]))]
    if tracked:
        tracker = jk.Tracker(pendulum)
        q = tracker.step(tracker.init([0.5], tasks), tasks, 0.01)[0].q
    else:
        q = jk.solve(pendulum, tasks, [0.5]).q
    np.testing.assert_allclose(np.sin(q), 0.13, atol=3e-4)
