"""Make the manual's pictures: those that its own code saves, and one of the viewer in Chromium.

    python docs/pictures/make.py [tutorial] [recipes] [viewer]

`benchmarks/chart.py` makes the chart of speeds, and `examples/overview.py` the README's picture.
"""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image, ImageOps
from playwright.sync_api import sync_playwright

import jaxik as jk
from jaxik import collision, viz

HERE = Path(__file__).resolve().parent
COLOURS = 128  # in a picture's palette, which makes its file about a third as large


def save(image: Image.Image, name: str) -> None:
    """Keep a picture, without its white border."""
    image = image.convert("RGB")
    image.crop(ImageOps.invert(image).getbbox()).quantize(COLOURS).save(HERE / name, optimize=True)


def of_page(name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        page = HERE.parent / f"{name}.md"
        subprocess.run([sys.executable, HERE.parents[1] / ".ci" / "manual.py", page, "--keep", folder], check=True)
        for path in Path(folder, page.name).glob("*.png"):
            save(Image.open(path), path.name)


def of_viewer() -> None:
    arm = jk.robots.panda()
    directions = jk.rotations.normalize(np.random.default_rng(0).normal(size=(1000, 3)))
    scene = [
        collision.plane(),
        collision.box([0.35, 0.06, 0.4], [0.52, 0, 0.2]),
        collision.mesh(trimesh.creation.torus(0.1, 0.03), [0.45, -0.35, 0.03]),
        collision.points(0.1 * directions + [0.05, -0.5, 0.1], 0.003),
    ]
    start, goal = (jk.Reach("panda_hand_tcp", [0.45, y, 0.15], [0, 1, 0, 0]) for y in (-0.35, 0.35))
    settings = {"q": jk.solve(arm, start, arm.home).q, "scene": scene, "body": collision.Body.from_model(arm)}
    with viz.Viewer(arm, goal, plan=True, port=0, **settings) as viewer, sync_playwright() as playwright:
        viewer.server.initial_camera.position = (1.15, -0.4, 0.75)
        for _ in range(9):
            viewer.step(0.1)
        flags = ["--disable-background-networking", "--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1000, "height": 520})
        page.set_default_timeout(120_000)
        page.goto(f"{viewer.url}/?fixedDpr=1")
        page.get_by_text("The move takes").wait_for()
        # Drawing in software brings a notice, and slows the scene's fading in.
        page.add_style_tag(content=".mantine-Notification-root { display: none } canvas { opacity: 1 !important }")
        page.wait_for_timeout(5000)
        save(Image.open(io.BytesIO(page.screenshot())), "viewer.png")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["tutorial", "recipes", "viewer"]:
        of_viewer() if name == "viewer" else of_page(name)
