"""The viewer, driven through its page in headless Chromium. Everything stays on the loopback interface."""

import dataclasses
import os
import shutil
import socket
import time

import numpy as np
import pytest

import jaxik as jk
from jaxik import character, collision
from jaxik.cli import main, parser
from jaxik.viz import Viewer, surfaces
from jaxik.viz.live import targets

pytest.importorskip("viser", reason="needs the extra `viewer`")

TOOL = "panda_hand_tcp"
SCREENSHOT = os.environ.get("JAXIK_SCREENSHOT")  # where to keep a picture of the page
ARM = jk.robots.panda()
SETUP = """version = 1
[model]
file = "panda"
[tasks.hold]
type = "Reach"
frame = "panda_hand_tcp"
pos = [0.4, 0.0, 0.4]
quat = [0, 1, 0, 0]
"""
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 900, "height": 640})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def tool(viewer):
    return np.asarray(jk.fk(ARM, viewer.q, TOOL).pos)


def until(viewer, condition):
    """Step the viewer, whose own clock then plays no part, until the condition holds."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the viewer never got there"
        viewer.step(0.05)
        time.sleep(0.02)


def pixel(camera, point, viewport):
    x, y, z = jk.Pose(camera.position, camera.wxyz).inverse().apply(point)
    focal = viewport["height"] / 2 / np.tan(camera.fov / 2)
    return viewport["width"] / 2 + focal * x / z, viewport["height"] / 2 + focal * y / z


def opened(page, viewer):
    """The page's camera, once that is in place."""
    page.goto(f"{viewer.url}/?fixedDpr={1 if SCREENSHOT else 0.25}")  # drawing in software is slow
    until(viewer, viewer.server.get_clients)
    (client,) = viewer.server.get_clients().values()
    until(viewer, lambda: np.allclose(client.camera.position, viewer.server.initial_camera.position, atol=1e-3))
    return client.camera


def drag(page, camera, grip, release):
    page.screenshot()  # which waits until the scene has been drawn
    canvas = page.locator("canvas").first.bounding_box()
    page.mouse.move(*pixel(camera, grip, canvas))
    page.mouse.down()
    page.mouse.move(*pixel(camera, release, canvas), steps=3)
    page.mouse.up()


def enter(field, value):
    field.select_text()
    field.press_sequentially(str(value), delay=30)
    field.press("Enter")


@pytest.mark.slow
def test_the_tool_follows_a_target_dragged_on_the_page(page):
    with Viewer(ARM, port=0) as viewer:
        assert viewer.url.startswith("http://127.0.0.1:")
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        camera = opened(page, viewer)
        page.get_by_text("on target").wait_for()

        # The tool points down, and so does the handle's blue arrow. Pull it further that way.
        start = tool(viewer)
        drag(page, camera, start - [0, 0, 0.09], start - [0, 0, 0.29])
        until(viewer, lambda: np.linalg.norm(viewer.tasks[0].pos - (start - [0, 0, 0.2])) < 0.02)
        until(viewer, lambda: np.linalg.norm(tool(viewer) - viewer.tasks[0].pos) < 1e-4)
        until(viewer, page.get_by_text("on target").is_visible)
        if SCREENSHOT:
            page.screenshot(path=SCREENSHOT)

        fields = page.locator("input[inputmode]")  # the target's x, y and z, the two settings, then the joints
        enter(fields.nth(5), 0.2)
        until(viewer, lambda: abs(viewer.q[0] - 0.2) < 1e-3)
        enter(fields.nth(5), -0.5)
        until(viewer, lambda: abs(viewer.q[0] + 0.5) < 1e-3)
        np.testing.assert_allclose(viewer.tasks[0].pos, tool(viewer), atol=1e-4)

        until(viewer, lambda: abs(float(fields.nth(1).input_value()) - viewer.tasks[0].pos[1]) < 0.01)
        enter(fields.nth(1), -0.05)
        until(viewer, lambda: viewer.tasks[0].pos[1] == -0.05)

        enter(fields.nth(4), 0.3)
        enter(fields.nth(2), 3)
        until(viewer, lambda: viewer.tasks[0].pos[2] == 3)
        before = viewer.q
        viewer.step(0.05)
        assert abs(viewer.q - before).max() == pytest.approx(0.3 * 0.05, rel=0.02)
        until(viewer, page.get_by_text("moving").is_visible)
        assert all(url.startswith((viewer.url, "data:", "blob:")) for url in requests)


@pytest.mark.slow
def test_a_plan_plays_after_the_goal_or_an_obstacle_is_moved(page):
    ball = jk.Shape("sphere", [0.05])
    links = [jk.Link("base")]
    for name, axis in zip("xyz", np.eye(3), strict=True):
        joint = jk.Joint(name, "prismatic", axis=axis, lower=-1, upper=1)
        links.append(jk.Link(name, links[-1].name, joint, shapes=[ball] * (name == "z")))
    gantry = jk.Model.from_links(links)
    scene = collision.sphere(0.1, [0.3, 0, -0.25])
    with Viewer(gantry, scene=scene, body=collision.Body.from_model(gantry), plan=True, port=0) as viewer:
        camera = opened(page, viewer)
        way = []

        def arrived():
            way.append(viewer.q)
            return np.allclose(viewer.q, [0.6, 0, 0], atol=1e-3)

        enter(page.locator("input[inputmode]").first, 0.6)
        until(viewer, arrived)
        assert abs(np.array(way)[:, 1:]).max() < 0.01 and len(np.unique(way, axis=0)) > 5

        # The ball is pulled up by its blue arrow, into the way. The same move plays again, around it.
        drag(page, camera, [0.3, 0, -0.25 + 0.17], [0.3, 0, 0.17])
        until(viewer, lambda: np.linalg.norm(viewer.q) < 0.1)
        way.clear()
        until(viewer, arrived)
        moved = viewer.tasks[-1].scene
        assert moved.distance([0.3, 0, 0]) < -0.07 and moved.distance(np.array(way)).min() > 0.055
        until(viewer, page.get_by_text("The move takes").is_visible)
        page.get_by_label("Show body").check()
        until(viewer, lambda: viewer._controls._clearance._root.visible)
        if SCREENSHOT:
            page.screenshot(path=SCREENSHOT)

        enter(page.locator("input[inputmode]").first, 0.3)
        until(viewer, page.get_by_text("no free configuration").is_visible)
        np.testing.assert_allclose(viewer.q, [0.6, 0, 0], atol=1e-3)
        assert page.get_by_label("Show body").is_checked()


def test_the_nearest_contact_is_drawn_across_its_gap_among_meshes_and_clouds():
    links = [jk.Link("base"), jk.Link("ball", "base", jk.Joint("turn"), shapes=[jk.Shape("sphere", [0.1])])]
    model = jk.Model.from_links(links)
    sheet = collision.mesh(([[-1, -1, 0], [1, -1, 0], [0, 1, 0]], [[0, 1, 2]]), pos=[0, 0, -0.3])
    avoid = collision.Avoid(collision.Body.from_model(model), [sheet, collision.points([[0.5, 0, 0]], 0.01)])
    with Viewer(model, avoid, plan=True, port=0) as viewer:
        clearance, obstacles = viewer._controls._clearance, viewer._obstacles
        assert "200.00 mm from obstacle 8" in clearance._words.content
        np.testing.assert_allclose(clearance._gaps.points, [[[0, 0, -0.1], [0, 0, -0.3]]], atol=6e-3)
        obstacles._choose("9: points")
        obstacles._move(jk.Pose([0, 0.2, 0]))
        viewer.step(0.01)
        assert "90.00 mm from obstacle 9" in clearance._words.content
        np.testing.assert_allclose(clearance._gaps.points, [[[0, 0.1, 0], [0, 0.19, 0]]], atol=6e-3)
        np.testing.assert_allclose(obstacles._nodes["9: points"].position, [-0.5, 0.2, 0], atol=1e-6)


def test_the_body_that_is_checked_is_drawn_with_what_it_holds():
    """The model has no shapes of its own, and the can may touch the nearer obstacle."""
    model = jk.Model.from_links([jk.Link("base"), jk.Link("hand", "base", jk.Joint("turn"), pos=[0, 0, 1])])
    body = collision.Body.from_shapes(model, {"hand": [jk.Shape("box", [0.2, 0.1, 0])]})
    body = body.holding(model, "hand", jk.Shape("cylinder", [0.05, 0.2], [0, 0, -0.3]), name="can")
    scene = [
        collision.plane(),
        collision.sphere(0.1, [0.2, 0, 0.7]).named("rim"),
        collision.sphere(0.1, [-0.4, 0, 0.7]),
    ]
    avoid = collision.Avoid(body.allowing(("can", "rim")).ignoring(("hand", None)), scene)
    with Viewer(model, avoid, plan=True, port=0) as viewer:
        clearance = viewer._controls._clearance
        can = clearance._nodes["can"]
        np.testing.assert_allclose(abs(can.vertices + can.position - [0, 0, 0.7]).max(0), [0.05, 0.05, 0.1], atol=1e-6)
        np.testing.assert_allclose(np.ptp(clearance._nodes["hand"].vertices, axis=0), [0.2, 0.1, 0], atol=1e-6)
        np.testing.assert_allclose(clearance._gaps.points, [[[-0.05, 0, 0.7], [-0.3, 0, 0.7]]], atol=6e-3)
    assert list(surfaces.of_body(body.without("can"))) == ["hand"]


def test_a_source_plays_beside_the_robot_at_its_size_and_pace(tmp_path):
    """The result is the walk itself at half speed, and the source that walk in other axes and units, turned away."""
    walk = character.walk(seconds=2, rate=10)
    turn = jk.Pose([3, 1, 0], jk.rotations.exp([0, 0, 2.0])) @ jk.Pose(walk.q[:, :3], walk.q[:, 3:7])
    jk.save_clip(walk.with_motion(np.c_[turn.pos, turn.quat, walk.q[:, 7:]]), tmp_path / "a.glb", scale=0.01)
    names = {name: name for name in ("left_hand", "right_hand", "left_foot", "right_foot")}
    known = {"clip": walk.with_motion(walk.q, 2 * walk.times), "names": names, "source_times": walk.times}
    unused = dict.fromkeys(field.name for field in dataclasses.fields(character.Retargeted))
    result = character.Retargeted(**unused | known | {"scale": 0.01})
    with Viewer(result, source=jk.load_clip(tmp_path / "a.glb"), port=0) as viewer:
        beside, shown = viewer._controls._beside, []
        beside.figure.show = shown.append
        viewer.step(3 - 1 / 60)
        offsets = shown[0].pos[[beside.figure.model.frames.index(name) for name in names]]
        offsets -= np.asarray(jk.fk(walk.model, viewer.q, list(names)).pos)
        assert np.ptp(offsets, axis=0).max() < 1e-3 and abs(offsets[0, ::2]).max() < 0.1 < 0.5 < abs(offsets[0, 1])


def test_a_character_wears_its_skin(shared):
    with Viewer(jk.load_clip(shared / "motion" / "Fox.glb"), port=0) as viewer:
        figure = viewer._controls._figure
        ((bones, _, _),) = figure._skins
        before = np.array([bone.wxyz for bone in bones])
        viewer.step(1)
        assert figure._bones is None and not np.allclose(before, [bone.wxyz for bone in bones], atol=0.05)


def test_a_setup_is_reloaded_and_a_broken_one_changes_nothing(tmp_path):
    path = tmp_path / "cell.toml"
    path.write_text(SETUP)
    with Viewer(reloader := jk.io.Reloader(path), port=0) as viewer:
        until(viewer, lambda: np.allclose(tool(viewer), [0.4, 0, 0.4], atol=1e-4))
        path.write_text(SETUP + '"<b>" = 1')
        until(viewer, lambda: reloader.error)
        assert "&lt;b&gt;" in viewer._error.content
        np.testing.assert_allclose(tool(viewer), [0.4, 0, 0.4], atol=1e-4)
        path.write_text(SETUP.replace("0.0, 0.4]", "0.2, 0.3]"))
        until(viewer, lambda: np.allclose(tool(viewer), [0.4, 0.2, 0.3], atol=1e-4))
        assert not viewer._error.content


def test_a_setup_that_loses_the_dragged_frame_is_refused_and_the_camera_stays(tmp_path):
    path = tmp_path / "cell.toml"
    path.write_text(SETUP)
    with Viewer(jk.io.Reloader(path), frames=TOOL, port=0) as viewer:
        camera = viewer.server.initial_camera
        camera.position = (1, 2, 3)
        path.write_text('version = 1\n[model]\nfile = "ur5"\n')
        until(viewer, lambda: f"no frame &quot;{TOOL}" in viewer._error.content)
        assert len(viewer.q) == 7
        path.write_text(SETUP)
        until(viewer, lambda: not viewer._error.content)
        np.testing.assert_array_equal(camera.position, [1, 2, 3])


def test_a_port_that_is_taken_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.warns(jk.JaxikWarning, match="is taken"):
        Viewer(ARM, [], port=taken.getsockname()[1]).close()


@pytest.mark.slow
def test_a_clip_climbs_the_stairs():
    clip = character.walk(seconds=3, rate=30)
    with Viewer(clip, terrain="stairs", port=0) as viewer:
        viewer.step(2.9)
        x, _, height = clip.sample(2.9)[:3]
        assert viewer.q[2] - height == pytest.approx(0.17 * (x - 1) / 0.29, abs=0.17) and x > 2
        viewer._controls._placing.value = False
        viewer.step(0.01)
        assert viewer._controls.stage._ground.opacity < 0.5


def test_limbs_get_targets_and_a_grippers_fingers_do_not():
    fingers = [jk.Link(name, "panda_hand", jk.Joint(name, "prismatic")) for name in ("left", "right")]
    assert targets.limb_ends(jk.Model.from_links([*ARM.links, *fingers])) == [TOOL]
    assert set(targets.limb_ends(jk.robots.humanoid())) == {"left_hand", "right_hand", "left_toe_tip", "right_toe_tip"}
    assert targets.limb_ends(jk.Model.from_links([jk.Link("rock")])) == []


def test_the_command_keeps_to_loopback_and_explains_bad_input(capsys):
    assert parser().parse_args(["view", "panda"]).host == "127.0.0.1"
    for arguments, message in [
        (["panda", "--frame", "panda_hnad", "--port", "0"], 'did you mean "panda_hand"'),
        (["panda", "--terrain", "stairs"], "needs a clip"),
        (["pnada"], 'did you mean "panda"'),
        (["walk", "--terrain", "absent.stl"], "no such file; name a mesh"),
        (["panda", "--obstacle", "bx"], 'did you mean "box"'),
        (["panda", "--obstacle", "absent.npy"], "cannot read points"),
        (["panda", "--robot", "humanoid"], "plays a clip"),
        (["walk", "--plan"], "no body and no plan"),
        (["panda", "--port", "70000"], "up to 65535"),
    ]:
        assert main(["view", *arguments]) == 2
        assert message in capsys.readouterr().err
