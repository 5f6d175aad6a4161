"""Contacts that are allowed, objects in two hands, kept fits, and voxels that were never seen."""

import jax
import numpy as np
import pytest
import trimesh

import jaxik as jk
from jaxik import collision
from jaxik.collision import Body, Scene, shapes

BALL = [jk.Shape("sphere", [0.1])]
PAIR = jk.Model.from_links([jk.Link(name, None, jk.Joint(name, "prismatic", (1, 0, 0)), shapes=BALL) for name in "ab"])
BODY = Body.from_model(PAIR, ignore=[("a", "b")])
LATTICE = np.stack(np.meshgrid(*[np.arange(-0.5, 0.51, 0.02)] * 3, indexing="ij"), -1)
RADII = np.linalg.norm(LATTICE, axis=-1)


@pytest.mark.parametrize("backend", ["auto", "vmap"])
def test_a_link_may_touch_one_obstacle_and_still_sees_the_rest(backend):
    can, wall = collision.sphere(0.1).named("can"), collision.plane([-1, 0, 0], [1, 0, 0])
    fog = collision.grid(RADII - 0.2, 0.02, LATTICE[0, 0, 0]).named("fog")
    scene = [wall, Scene.of([collision.sphere(0.1, [0, 0.7, 0]).named("zebra"), can]), fog]

    def found(*pairs):
        return np.asarray(collision.distances(PAIR, [0.1, -0.1], BODY.allowing(*pairs), scene, backend=backend))

    assert found(("a", "can"), ("b", "fog")) == pytest.approx([-0.2, -0.1], abs=1e-5)
    assert found(("a", "can"), ("a", "fog")) == pytest.approx([0.5**0.5 - 0.2, -0.2], abs=1e-5)


def test_named_obstacles_may_move_and_change_places_without_compiling(caplog):
    body, can, ball = BODY.allowing(("a", "can")), collision.sphere(0.1).named("can"), collision.sphere(0.1, [1, 0, 0])
    collision.distances(PAIR, [0.0, 0.0], body, [can, ball])
    with jax.log_compiles():
        found = collision.distances(PAIR, [0.0, 0.0], body, Scene.of([ball, can]).with_pose(1, jk.Pose([0.3, 0, 0])))
    assert not caplog.records and np.asarray(found) == pytest.approx([0.8, 0.1])


def test_a_misspelt_contact_is_explained():
    with pytest.raises(jk.JaxikError, match="pairs of a link"):
        BODY.allowing("a", "can")
    with pytest.raises(jk.JaxikError, match='no link with shapes "c"'):
        BODY.allowing(("c", "can"))
    with pytest.warns(jk.JaxikWarning, match='did you mean "can"'):
        found = collision.clearance(PAIR, [0.0, 5], BODY.allowing(("a", "cann")), collision.sphere(0.1).named("can"))
    assert found == pytest.approx(-0.2)


def test_two_hands_hold_one_object():
    links = [*PAIR.links, jk.Link("c", None, jk.Joint("c", "prismatic", (1, 0, 0)), shapes=BALL)]
    model = jk.Model.from_links(links)
    body, bar = Body.from_model(model, ignore=[]), jk.Shape("sphere", [0.2], [0.25, 0, 0])
    assert collision.clearance(model, [0, 0.5, 2], body.holding(model, "a", bar)) == pytest.approx(-0.05)
    both = body.holding(model, ["a", "b"], bar, name="bar")
    assert set(both.checks) - set(body.checks) == {("bar", None), ("c", "bar")}
    assert collision.distances(model, [0, 0.5, 2], both)[both.checks.index(("c", "bar"))] == pytest.approx(1.45)


@pytest.mark.parametrize("method", ["covering_spheres", "convex_pieces"])
@pytest.mark.slow
def test_fits_are_kept_by_their_shape_settings_and_format(method, tmp_path, monkeypatch):
    fits, fit = [], getattr(shapes, method)
    monkeypatch.setattr(shapes, method, lambda *arguments: fits.append(1) or fit(*arguments))
    monkeypatch.setattr(type(jax.config), "values", {**jax.config.values, "jax_compilation_cache_dir": str(tmp_path)})

    def fitted(length=0.2, spheres=4):
        box = trimesh.creation.box([0.1, 0.1, length])
        shape = jk.Shape("mesh", [1, 1, 1], vertices=box.vertices, faces=box.faces)
        return jax.tree.map(np.ndarray.tolist, shapes.fit([shape], shapes.Fitting(spheres, 0.005))[0][:3])

    first = fitted()
    assert fitted() == first and len(fits) == 1
    assert fitted(length=0.3) != first and fitted(spheres=2) != first and len(fits) == 3
    for path in tmp_path.glob("*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert fitted() == first and len(fits) == 4
    monkeypatch.setattr(shapes, "_FORMAT", 0)
    assert fitted() == first and len(fits) == 5


def test_unknown_voxels_count_as_occupied_or_free():
    """A ball is known, but nothing beyond x = 0.31."""
    values = np.where(LATTICE[..., 0] > 0.31, np.nan, RADII - 0.2)
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (2000, 3))
    to_ball = np.linalg.norm(points, axis=-1) - 0.2
    occupied, free = (collision.grid(values, 0.02, LATTICE[0, 0, 0], unknown=x) for x in ("occupied", "free"))
    excess = occupied.distance(points) - np.minimum(to_ball, 0.31 - points[:, 0])
    assert excess.min() > -0.012 and excess[to_ball > 0].max() < 1e-3
    excess = free.distance(points) - to_ball
    assert excess.min() > -0.04 and excess[to_ball > 0].max() < 1e-3
    nothing = np.full((2, 3, 3, 3), np.nan)
    assert (collision.grid(nothing, 0.1, unknown="occupied").distance([0.1, 0.1, 0.1]) < 0).all()
    with pytest.raises(jk.JaxikError, match='unknown="occupied"'):
        collision.grid(values, 0.02)
    with pytest.raises(jk.JaxikError, match='did you mean "free"'):
        collision.grid(values, 0.02, unknown="fre")
    with pytest.raises(jk.JaxikError, match="outside jit"):
        jax.jit(lambda values: collision.grid(values, 0.02, unknown="free"))(values)
