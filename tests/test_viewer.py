"""The viewer, driven through its page in headless Chromium. Everything stays on the loopback interface."""

import os
import shutil
import socket
import time

import numpy as np
import pytest

import jaxik as jk
from jaxik import character
from jaxik.cli import main, parser
from jaxik.viz import Viewer, posing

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
        page.goto(f"{viewer.url}/?fixedDpr={1 if SCREENSHOT else 0.25}")  # drawing in software is slow
        page.get_by_text("on target").wait_for()
        until(viewer, viewer.server.get_clients)
        (client,) = viewer.server.get_clients().values()
        until(viewer, lambda: np.allclose(client.camera.position, viewer.server.initial_camera.position, atol=1e-3))

        # The tool points down, and so does the handle's blue arrow. Pull it further that way.
        start = tool(viewer)
        page.screenshot()  # which waits until the scene has been drawn
        canvas = page.locator("canvas").first.bounding_box()
        grip, release = (pixel(client.camera, start - [0, 0, depth], canvas) for depth in (0.09, 0.29))
        page.mouse.move(*grip)
        page.mouse.down()
        page.mouse.move(*release, steps=3)
        page.mouse.up()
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
    assert posing.limb_ends(jk.Model.from_links([*ARM.links, *fingers])) == [TOOL]
    assert set(posing.limb_ends(jk.robots.humanoid())) == {"left_hand", "right_hand", "left_toe_tip", "right_toe_tip"}
    assert posing.limb_ends(jk.Model.from_links([jk.Link("rock")])) == []


def test_the_command_keeps_to_loopback_and_explains_bad_input(capsys):
    assert parser().parse_args(["view", "panda"]).host == "127.0.0.1"
    for arguments, message in [
        (["panda", "--frame", "panda_hnad", "--port", "0"], 'did you mean "panda_hand"'),
        (["panda", "--terrain", "stairs"], "needs a clip"),
        (["pnada"], 'did you mean "panda"'),
        (["walk", "--terrain", "absent.stl"], "no such file; name a mesh"),
        (["panda", "--port", "70000"], "up to 65535"),
    ]:
        assert main(["view", *arguments]) == 2
        assert message in capsys.readouterr().err
