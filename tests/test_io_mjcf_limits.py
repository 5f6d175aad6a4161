"""MJCF's tendons, equalities and actuators, against MuJoCo."""

import mujoco
import numpy as np
import pytest
from rigs_on_file import DATA
from test_io_mjcf import compare_inertias, meshless, posed, quietly

import jaxik as jk

ARM = """<mujoco><compiler angle="radian"/><default><geom size=".02"/></default>{}<worldbody>
  <body name="a"><joint name="a" ref=".1" range="-2 2" armature=".3"/><geom/><site name="a"/>
    <body name="b" pos=".3 0 0"><joint name="b" range="-2 2" actuatorfrcrange="-7 7"/><geom/>
      <body name="c" pos=".3 0 0"><joint name="c" ref=".2"/><geom/><site name="tip" pos=".3 0 0"/>
        <body name="d"><joint name="d" type="ball"/><geom/></body></body></body></body>
  <body name="goal" mocap="true"/>
</worldbody><tendon>
  <fixed name="ab"><joint joint="a" coef="1"/><joint joint="b" coef="-2"/></fixed>
  <fixed name="c"><joint joint="c" coef="3"/></fixed>
</tendon></mujoco>"""


@pytest.fixture
def arm(tmp_path):
    def load(extra, **options):
        (tmp_path / "arm.xml").write_text(ARM.format(extra))
        return jk.load(tmp_path / "arm.xml", **options), mujoco.MjModel.from_xml_string(ARM.format(extra))

    return load


def violation(m, model, q):
    """How far MuJoCo finds any limit or equality broken."""
    return abs(posed(m, model, q).efc_pos).max(initial=0)


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [("tendon_range.xml", [0.3, 0.4], [1, 1]), ("ball_range.xml", [1, 0, 0.2, 0], [1, 0, 1, 0])],
)
def test_ranges_hold_in_the_solver_and_the_tracker(name, inside, outside):
    model, m = jk.load(path := DATA / "faults" / name), mujoco.MjModel.from_xml_path(str(path))
    assert violation(m, model, outside) > 0.9
    goals = jk.fk(model, np.array([outside, inside], float), "tip").pos
    result = jk.solve(model, jk.Reach("tip", goals))
    assert result.success.tolist() == [False, True] and max(violation(m, model, q) for q in result.q) == 0

    tracker = jk.Tracker(model)
    tasks = jk.Reach("tip", np.repeat(goals, 60, 0))
    states, _ = tracker.run(tracker.init(model.home, jk.Reach("tip", goals[0])), tasks, 0.02)
    assert max(violation(m, model, q) for q in states.q) < 1e-6
    np.testing.assert_allclose(jk.fk(model, states.q, "tip").pos[59::60], jk.fk(model, result.q, "tip").pos, atol=2e-3)


def test_equalities_that_are_switched_off_close_no_loop(arm):
    assert not jk.load(DATA / "faults/loop_switched_off.xml").loops
    with pytest.warns(jk.JaxikWarning, match='disabling of "constraint"'):
        model, _ = arm(
            '<option><flag constraint="disable"/></option><equality><joint joint1="a" joint2="b"/></equality>'
        )
    assert model.joints == tuple("abcd")


def test_a_weld_without_a_torque_scale_holds_the_position_alone(arm):
    model, m = arm('<equality><weld body1="c" anchor=".6 0 0" torquescale="0"/></equality>')
    result = jk.solve(model, jk.JointTarget({"c": 1.0}))
    assert result.success and violation(m, model, result.q) < 1e-4 and not model.loops[0].weld


def test_an_equality_of_fixed_tendons_holds(arm):
    model, m = arm(equality := '<equality><tendon tendon1="ab" tendon2="c" polycoef=".2 .5 0 0 0"/></equality>')
    result = jk.solve(model, jk.JointTarget({"c": 1.0, "a": 0.3}))
    assert result.success and violation(m, model, result.q) < 1e-4 and violation(m, model, model.home) < 1e-6
    assert not arm(equality, mimics=False)[0].tendons


def test_the_joints_of_one_actuated_tendon_are_coupled_by_an_option(arm):
    motor = '<actuator><motor tendon="ab" ctrlrange="-1 1"/></actuator>'
    with pytest.warns(jk.JaxikWarning, match=r'"a \+ b" share a tendon.*couple_tendons=True'):
        assert arm(motor)[0].joints == tuple("abcd")
    model, _ = arm(motor, couple_tendons=True)
    assert model.joints == tuple("acd") and model.max_effort[0] == 1 + 2 * 2
    assert jk.io.to_qpos(model, model.configuration({"a": 0.6}))[:2] == pytest.approx([0.6, -1])
    locked = model.lock({"a": 0.6})
    assert jk.io.to_qpos(locked, locked.home)[:2] == pytest.approx([0.6, -1])
    assert arm(motor + '<actuator><motor joint="b"/></actuator>', couple_tendons=True)[0].joints == tuple("abcd")


def test_the_shadow_hand_couples_its_distal_joints_and_the_stretch_not_its_wheels(shared):
    hand = jk.load(path := shared / "models/mjcf/shadow_hand/right_hand.xml", couple_tendons=True)
    d = posed(m := meshless(path), hand, hand.configuration({"rh_FFJ2": 0.7}))
    assert len(hand.joints) == len(m.actuator_trntype) == 20 and d.joint("rh_FFJ1").qpos == 0.7
    stretch = shared / "models/mjcf/hello_robot_stretch/stretch.xml"
    assert quietly(stretch, couple_tendons=True) == quietly(stretch)


def test_effort_limits_are_what_mujoco_delivers_at_full_control(arm):
    model, m = arm("""<actuator>
        <motor joint="a" gear="10" ctrlrange="-2 2"/><motor joint="a" gear="3" ctrlrange="-9 9" forcerange="-1 1"/>
        <position joint="b" kp="100"/><velocity tendon="c" forcerange="-4 4" gear="2"/>
        <general joint="d" gear="1 2 3" gainprm="5" ctrlrange="-1 1"/></actuator>""")
    d = mujoco.MjData(m)
    d.ctrl = 1e3
    mujoco.mj_forward(m, d)
    np.testing.assert_allclose(model.max_effort, d.qfrc_actuator)
    assert model.lock("b").max_effort.tolist() == [23, 24, 5, 10, 15] and np.isinf(arm("")[0].max_effort[0])


def test_armatures_count_an_actuators_rotor(arm):
    rotor = 'armature=".01"' * hasattr(mujoco.MjModel, "actuator_armature")
    compare_inertias(*arm(f'<actuator><motor joint="a" gear="10" {rotor}/></actuator>'))


def test_all_that_is_not_used_is_named_in_one_warning(tmp_path):
    (path := tmp_path / "arm.xml").write_text(
        ARM.format("""<option><flag limit="disable"/></option>
            <asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/><mesh file="absent.stl"/></asset>
            <worldbody><geom name="floor" type="plane" size="1 1 1"/><geom name="hill" type="hfield" hfield="h"/>
                <geom name="fitted" type="box" mesh="absent"/></worldbody>
            <tendon><spatial name="rope" range="0 1" armature="1"><site site="a"/><site site="tip"/></spatial></tendon>
            <equality><weld name="pull" body1="goal" body2="c"/><tendon name="tie" tendon1="rope"/></equality>
            <actuator><motor name="winch" tendon="rope" ctrlrange="-1 1"/><motor joint="c" ctrlrange="-1 2"/>
                <position name="servo" joint="a" ctrlrange="-1 1"/></actuator>""")
    )
    with pytest.warns(jk.JaxikWarning) as caught:
        model = jk.load(path)
    (message,) = (str(warning.message) for warning in caught)
    for name in "limit", "floor", "hill", "fitted", "pull", "tie", "winch", "c", "servo":
        assert f'"{name}"' in message
    assert message.count('"rope"') == 2 and model.max_effort[2] == 1
