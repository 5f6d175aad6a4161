"""Building and changing models."""

import jax
import numpy as np
import pytest

import jaxik as jk
from jaxik import Joint, Link, Mimic
from judges.trees import random_tree


def matrices(model, q, frames):
    return jk.fk(model, q, frames, backend="vmap").matrix()


def test_models_compare_by_content():
    model = random_tree(0)
    assert model == random_tree(0) == jk.Model.from_links(model.links) and hash(model) == hash(random_tree(0))
    assert model != random_tree(1) and model != model.with_limits(max_velocity=1.0)
    assert jax.tree.structure(model) == jax.tree.structure(model.with_limits(upper=3.0))
    with pytest.raises(ValueError, match="read-only"):
        model.home[0] = 1


def test_locking_keeps_the_pose():
    model = random_tree(0)
    q = np.asarray(jk.sample(model, 0))
    locked = model.lock({name: q[slot.q].squeeze() for name, slot in model.topology.slots.items()})
    assert locked.nq == 0
    np.testing.assert_allclose(matrices(locked, [], None), matrices(model, q, None), atol=1e-5)


def test_attaching_a_tool_and_a_floating_base():
    arm, place, base = (
        jk.Model.from_dh([0.4, 0.3], 0.3, 0.1),
        jk.Pose([0, 0.1, 0], [0.6, 0.8, 0, 0]),
        jk.Pose([1, 2, 3], [0, 0, 1, 0]),
    )
    both = arm.attach(arm, "tool", place, prefix="b_").with_frame("tip", "b_tool", place).with_floating_base()
    q = both.configuration({"floating_base": base, "joint1": 0.5, "b_joint2": -1.0})
    first, second = matrices(arm, [[0.5, 0], [0, -1]], "tool")
    expected = base.matrix() @ first @ place.matrix() @ second @ place.matrix()
    np.testing.assert_allclose(matrices(both, q, "tip"), expected, atol=1e-5)
    with pytest.raises(jk.JaxikError, match="prefix="):
        arm.attach(arm)


@pytest.mark.parametrize("modified", [False, True])
def test_denavit_hartenberg(modified):
    a, alpha, d, theta, q = np.random.default_rng(0).normal(size=(5, 3))
    expected = np.eye(4)
    for i, (angle, slide) in enumerate(zip(theta + q * [1, 0, 1], d + q * [0, 1, 0], strict=True)):
        c, s, ca, sa = np.cos(angle), np.sin(angle), np.cos(alpha[i]), np.sin(alpha[i])
        along_z = np.array([[c, -s, 0, 0], [s, c, 0, 0], [0, 0, 1, slide], [0, 0, 0, 1]])
        along_x = np.array([[1, 0, 0, a[i]], [0, ca, -sa, 0], [0, sa, ca, 0], [0, 0, 0, 1]])
        expected = expected @ (along_x @ along_z if modified else along_z @ along_x)
    model = jk.Model.from_dh(a, alpha, d, theta, kinds="RPR", modified=modified)
    np.testing.assert_allclose(matrices(model, q, "tool"), expected, atol=1e-5)


def test_geometry_as_data_batches_and_differentiates():
    arm = jk.Model.from_dh([0.4, 0.3], 0, 0)

    def reach(scale):
        geometry = jk.Pose(scale[:, None, None] * arm.geometry.pos[None], arm.geometry.quat)
        return jk.fk(arm.with_geometry(geometry), [0.0, 0.0], "tool").pos[:, 0]

    np.testing.assert_allclose(reach(np.array([1.0, 2.0])), [0.7, 1.4], rtol=1e-6)
    np.testing.assert_allclose(jax.jacrev(reach)(np.ones(2)), 0.7 * np.eye(2), rtol=1e-6)


def test_a_mimics_limits_narrow_its_source():
    follower = Joint("b", lower=-1, upper=0.5, max_velocity=1, mimic=Mimic("a", -2, 0.1))
    model = jk.Model.from_links(
        [Link("x", joint=Joint("a", lower=-2, upper=2, max_velocity=3)), Link("y", "x", follower)]
    )
    np.testing.assert_allclose([model.lower, model.upper, model.max_velocity], [[-0.2], [0.55], [0.5]])


def test_clip_knows_cones_and_configuration_never_clips():
    model = jk.Model.from_links([Link("x", joint=Joint("cone", "swing", lower=(-1, -0.5), upper=(2, 0.5)))])
    np.testing.assert_allclose(
        model.clip([[2, 0.5], [-3, 0], [0.1, 0.1]]), [[2**0.5, 0.125**0.5], [-1, 0], [0.1, 0.1]], rtol=1e-5
    )
    assert model.configuration({"cone": [9, 9]}).tolist() == [9, 9]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: [Link("a"), Link("a")], 'duplicate link "a"'),
        (lambda: [Link("base"), Link("b", "bsae")], 'did you mean "base"'),
        (lambda: [Link("a"), Link("b", "c"), Link("c", "b")], "cycle"),
        (lambda: [Link("a", joint=Joint("j", "hinge"))], "joint kind"),
        (lambda: [Link("a", joint=Joint("j", lower=1, upper=0))], "swap"),
        (lambda: [Link("a", joint=Joint("j", axis=(0, 0, 0)))], "zero"),
        (lambda: [Link("a", pos=(0, np.nan, 0))], "finite"),
    ],
)
def test_bad_models_are_refused_with_their_cause(build, message):
    with pytest.raises(jk.JaxikError, match=message):
        jk.Model.from_links(build())


def test_long_chains_of_mimics_are_quick_or_refused():
    def chain(count, *law):
        joints = [Joint(f"j{i}", mimic=Mimic(f"j{i + 1}", *law)) for i in range(count)] + [Joint(f"j{count}")]
        return jk.Model.from_links([Link(joint.name, joint=joint) for joint in joints])

    assert chain(3000, -1, 0.5).topology.drives[1][1] == (0.5, -1)
    assert chain(2, 1, 1, (2,)).topology.drives[0][1] == (4, 5, 12, 8, 8)  # f(f(x)) for f = 1 + x + 2 x^2
    for law, message in ((1, 0, (1,)), "degree above 64"), ((1e30,), "overflow"):
        with pytest.raises(jk.JaxikError, match=message):
            chain(40, *law)


def test_inertias_and_efforts_survive_every_edit():
    tensor = [[3, 0.1, 0], [0.1, 2, 0.2], [0, 0.2, 4]]
    arm = jk.Model.from_links(
        [
            Link("a", None, Joint("j", max_effort=7, armature=0.1), mass=1, inertia=tensor),
            Link("b", "a", Joint("k", "ball", max_effort=[1, 2, 3]), mass=2, inertia=[1, 2, 2]),
        ]
    )
    edited = arm.attach(arm.lock({"j": 1.0}), "b", prefix="_").with_frame("tip", "_b").with_floating_base()
    edited = edited.with_limits(max_effort={"_k": 5}).with_geometry(edited.geometry)
    again = jk.Model.from_links(edited.links)
    assert again.max_effort.tolist() == [np.inf] * 6 + [7, 1, 2, 3, 5, 5, 5]
    assert again.inertias.inertia[1:5].tolist() == [tensor, np.diag([1, 2, 2]).tolist()] * 2
    assert again.links[1].joint.armature == (0.1,)
    with pytest.raises(jk.JaxikError, match="symmetric"):
        Link("a", inertia=np.triu(np.ones((3, 3))))
    with pytest.raises(jk.JaxikError, match="effort limit"):
        arm.with_limits(max_effort=-1)


def test_inertias_as_data_batch_and_differentiate():
    bar = jk.Model.from_links([Link("a", None, Joint("j"), mass=1), Link("b", "a", pos=(2, 0, 0))])

    def centre(mass):
        return jk.center_of_mass(bar.with_inertias(mass), [0.0], backend="vmap")[..., 0]

    np.testing.assert_allclose(centre(np.array([[1, 1], [1, 3]])), [1, 1.5])
    np.testing.assert_allclose(jax.grad(centre)(np.ones(2)), [-0.5, 0.5])  # of 2 b / (a + b)
    assert bar.with_inertias(inertia=[np.eye(3)] * 2).lock("j").links[1].inertia[2] == (0, 0, 1)
