"""SRDF, against MoveIt's rules and Pinocchio's reader."""

import warnings

import numpy as np
import pinocchio as pin
import pytest
from rigs_on_file import DATA
from test_io_mjcf_shapes import pairs
from test_io_urdf import quietly, robot

import jaxik as jk
from jaxik.collision import Body
from jaxik.io import load_srdf

PRECEDENCE = (DATA / "faults/precedence.srdf").read_text()
BALL = [jk.Shape("sphere", [0.1])]
TREE = jk.Model.from_links(
    jk.Link(name, parent, jk.Joint(f"j{i}"), (1, 0, 0), shapes=BALL)
    for i, (name, parent) in enumerate([("a", None), ("b", "a"), ("c", "b"), ("d", "a")], 1)
)


@pytest.fixture
def srdf(tmp_path):
    def load(more, name="a.srdf", **options):
        (tmp_path / name).write_text(PRECEDENCE.replace("</robot>", f"{more}</robot>"))
        return load_srdf(tmp_path / name, **options)

    return load


def test_disabling_wins_over_enabling_and_that_over_a_links_default(srdf):
    assert srdf("") == [("a", "c")]
    assert pairs(Body.from_model(TREE, ignore=srdf(""))) == set(map(frozenset, ["ad", "cd"]))
    enabled = srdf('<enable_collisions link1="d" link2="b"/>')
    for ignore in enabled + [("a", "d")], [("a", "d")] + enabled:  # noqa: RUF005
        assert pairs(Body.from_model(TREE, ignore=ignore)) == set(map(frozenset, ["bd", "cd"]))


def test_groups_hold_joints_links_chains_and_groups(srdf):
    found = srdf("""<group name="parts"><joint name="j1"/><link name="d"/></group><passive_joint name="j3"/>
        <group name="across"><chain base_link="d" tip_link="b"/></group>
        <group name="all"><group name="arm"/><group name="parts"/><group name="all"/></group>
        <end_effector name="hand" parent_link="c" group="arm"/>""")
    joints = {name: found.joints(TREE, name) for name in found.groups}
    assert joints == {"arm": ("j2",), "parts": ("j1", "j4"), "across": ("j2", "j4"), "all": ("j1", "j2", "j4")}
    assert srdf("").joints(TREE, "arm") == ("j2", "j3") and found.end_effectors == {"hand": "c"}
    with pytest.raises(jk.JaxikError, match='did you mean "arm"'):
        found.joints(TREE, "amr")


def test_a_named_state_is_a_configuration(srdf):
    found = srdf(
        '<group_state name="folded" group="leg"><joint name="j2" value="2"/><joint name="k" value="0"/></group_state>'
    )
    assert found.configuration(TREE, "folded", "arm").tolist() == [0, 1, 1.2, 0]
    assert found.configuration(TREE.lock("j2"), "folded", "arm").tolist() == [0, 1.2, 0]
    with pytest.raises(jk.JaxikError, match="pass group="):
        found.configuration(TREE, "folded")
    with pytest.warns(jk.JaxikWarning, match='also sets "k"'):
        assert found.configuration(TREE, "folded", "leg")[1] == 2


@pytest.mark.parametrize(("name", "file"), [("talos_reduced", "talos"), ("solo12", "solo"), ("anymal", "anymal")])
def test_published_states_agree_with_pinocchio(name, file):
    path = robot(name).parents[1] / f"srdf/{file}.srdf"
    model = quietly(robot(name), floating_base=True)
    theirs = pin.buildModelFromUrdf(str(robot(name)), pin.JointModelFreeFlyer())
    pin.loadReferenceConfigurations(theirs, str(path))
    assert len(theirs.referenceConfigurations)
    with warnings.catch_warnings(action="ignore", category=jk.JaxikWarning):
        for state in theirs.referenceConfigurations:
            q, wanted = load_srdf(path).configuration(model, state.key()), state.data()
            np.testing.assert_allclose(q[[0, 1, 2, 4, 5, 6, 3]], wanted[:7])
            np.testing.assert_allclose(q[7:], [wanted[theirs.idx_qs[theirs.getJointId(j)]] for j in model.joints[1:]])


def test_macros_are_expanded_in_a_xacro_file_alone(tmp_path):
    text = """<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:arg name="side" default="left"/>
        <disable_collisions link1="$(arg side)_hand" link2="link${1 + 1}"/></robot>"""
    for name in "a.srdf.xacro", "a.srdf":
        (tmp_path / name).write_text(text)
    assert load_srdf(tmp_path / "a.srdf.xacro", args={"side": "right"}) == [("right_hand", "link2")]
    with pytest.raises(jk.FileError, match=r"line 1.*\.xacro"):
        load_srdf(tmp_path / "a.srdf")


def test_what_is_not_used_is_named_and_a_fault_is_placed(srdf):
    virtual = '<virtual_joint name="v" type="floating" parent_frame="world" child_link="a"/>'
    with pytest.warns(jk.JaxikWarning, match='<link_sphere_approximation>.*"v".*floating_base=True'):
        found = srdf(f'{virtual}<link_sphere_approximation link="a"/><group name="base"><joint name="v"/></group>')
    assert found.joints(TREE.with_floating_base(), "base") == ("floating_base",) and not found.joints(TREE, "base")
    with pytest.raises(jk.FileError, match=r"line 7.*decimals with a point"):
        srdf('<group_state name="s" group="arm"><joint name="j2" value="0,5"/></group_state>')
