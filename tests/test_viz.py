import io
from html.parser import HTMLParser

import jax
import numpy as np
import pytest

import jaxik as jk
from jaxik import character, collision, viz
from jaxik.collision.meshes import subdivided
from jaxik.viz import surfaces

matplotlib = pytest.importorskip("matplotlib", reason="needs the extra `viz`")
matplotlib.use("agg")

NAME = '<img src=x onerror="f()">&amp; $\\frac$'
ARM = jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0, lower=[-np.inf, -2], upper=[np.inf, 2])
ODD = jk.Model.from_links([jk.Link(NAME, joint=jk.Joint(NAME, lower=-1.25, upper=2))], name=NAME)
PATH = np.linspace([0, 0], [1, 1.5], 10)
BOUNDS = np.array([[-2.0] * 3, [2.0] * 3])


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pytest.importorskip("matplotlib.pyplot").close("all")


def parsed(html):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(html)
    return tags, texts


def volume(triangles):
    return np.linalg.det(triangles).sum() / 6


def area(triangles):
    return np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)), axis=-1).sum() / 2


def test_a_model_shows_its_limits_and_its_names_stay_text():
    tags, texts = parsed(ODD._repr_html_())
    assert tags == {"div", "b", "table", "tr", "th", "td", "span"}
    assert "".join(texts).count(NAME) == 3 and "-1.25 to 2" in texts
    assert "batched" in ODD.with_limits(upper=np.ones((4, 1)))._repr_html_()


@pytest.mark.parametrize("shape", [(), (0,), (1,), (500, 1000)])
def test_a_solution_of_any_size_shows_a_short_summary(shape):
    status = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 2 * jk.Status.INVALID
    errors = np.where(status[..., None, None], np.nan, np.full((*shape, 1, 2), 2.5e-5))
    html = jk.Solution(np.zeros((*shape, 2)), status, errors, status, status)._repr_html_()
    texts = parsed(html)[1]
    assert len(html) < 5000 and "nan" not in texts and ("0.025" in texts) == (shape != (0,))
    assert ("250,000" in texts and "invalid" in texts) == (shape == (500, 1000))


def test_obstacles_are_drawn_where_their_distance_is_zero():
    pose = {"pos": [0.3, -0.2, 0.5], "quat": [0.8, 0.2, -0.4, 0.4]}
    solids = [
        (collision.sphere(0.2, pose["pos"]), 4 / 3 * np.pi * 0.2**3),
        (collision.capsule(0.1, 0.5, **pose), np.pi * 0.01 * (0.5 + 0.4 / 3)),
        (collision.cylinder(0.1, 0.5, **pose), np.pi * 0.01 * 0.5),
        (collision.box([0.1, 0.2, 0.3], **pose), 0.006),
    ]
    for solid, expected in solids:
        triangles = surfaces.of_scene(solid, BOUNDS)[1]
        assert volume(triangles) == pytest.approx(expected, rel=0.07)
        assert abs(solid.distance(np.resize(triangles, (999, 3)))).max() < 1e-6
    assert area(surfaces.of_scene(collision.plane([1, 0, 1]), BOUNDS)[0]) == pytest.approx(16 * 2**0.5)
    field = collision.grid(np.pad(-np.ones((2, 3, 4)), 1, constant_values=1), 0.5)
    assert volume(surfaces.of_scene(field, BOUNDS)[1]) == pytest.approx(3)


def test_terrain_is_drawn_whole_and_refining_keeps_it():
    heights = np.add.outer(np.arange(3), np.zeros(4))
    terrain = collision.Terrain.plane() | collision.Terrain.height_field(heights, 1.0, pos=[5, 0, 0])
    plane, field = surfaces.of_terrain(terrain, BOUNDS)
    assert (area(plane), area(field), field[..., 0].min()) == pytest.approx((16, 6 * 2**0.5, 5))
    stairs = surfaces.of_terrain(collision.Terrain.stairs(0.2, 0.3, 2, width=1, landing=1), BOUNDS)[1]
    shrunk = surfaces.of_terrain(collision.Terrain.boxes([9, 1, 1]), BOUNDS, hull=BOUNDS)[1]
    assert volume(shrunk) == pytest.approx(4)
    fine = subdivided(stairs, 0.2)
    assert volume(fine) == pytest.approx(0.2 * 2.3) and np.linalg.norm(np.diff(fine, axis=1), axis=-1).max() <= 0.2


def test_meshes_are_used_where_they_are_found(tmp_path):
    pytest.importorskip("trimesh").creation.box([1, 2, 3]).export(tmp_path / "box.stl")
    link = '<link name="a"><visual><geometry><mesh filename="{}" scale="-1 1 2"/></geometry></visual></link>'
    skins = []
    for mesh in "box.stl", "absent.stl":
        (tmp_path / "r.urdf").write_text(f'<robot name="r">{link.format(mesh)}</robot>')
        skins.append(surfaces.skin(jk.load(tmp_path / "r.urdf"), "collision"))
    assert skins[0].whole and volume(skins[0].parts[0]) == pytest.approx(12)
    assert not skins[1].whole and "absent.stl" in skins[1].missing[0]


def test_a_drawing_holds_the_path_and_the_goal():
    ax = viz.draw(ARM, PATH, trace="tool", frames="tool", tasks=jk.Reach("tool", [2, 0, 0]), scene=collision.plane())
    ax.figure.canvas.draw()
    tip = 0.4 * np.exp(1j * PATH[:, 0]) + 0.3 * np.exp(1j * PATH.sum(1))
    np.testing.assert_allclose(ax.lines[0].get_data_3d()[:2], [tip.real, tip.imag], atol=1e-6)
    assert ax.get_xlim()[1] > 2
    upright = viz.draw(ARM, PATH, trace="tool", up="y")
    np.testing.assert_allclose(upright.lines[0].get_data_3d()[2], tip.imag, atol=1e-6)


def test_a_movie_is_a_gif_that_moves_in_real_time(tmp_path):
    movie = viz.animate(ARM, PATH, 50, size=(160, 120))
    movie.save(tmp_path / "arm.gif")
    image = pytest.importorskip("PIL.Image").open(io.BytesIO((tmp_path / "arm.gif").read_bytes()))
    assert (image.n_frames, image.info["duration"], image.size) == (5, 40, (160, 120))
    assert parsed(movie._repr_html_())[0] == {"img"}


def test_charts_show_their_data_and_names_stay_text():
    (panel,) = viz.plot_joints(ODD, PATH[:, :1], np.arange(10) / 10)
    assert [panel.patches[0].get_bbox().y1, panel.patches[1].get_bbox().y0] == pytest.approx([-1.25, 2])
    errors = viz.plot_errors(PATH[:, None], tasks=jk.Reach(NAME, [0, 0, 0]))
    np.testing.assert_allclose(errors[1].lines[0].get_ydata(), 1e3 * PATH[:, 1])
    contact = np.arange(10)[:, None] < [[3]]
    feet = character.FeetInfo(contact, contact, contact, 0 * contact, *np.zeros((1, 1, 3)), *_rest_of_feet())
    chart = viz.plot_contacts(feet, legs=[character.Leg(*[NAME] * 4)])
    corners = chart.collections[0].get_paths()[0].vertices
    assert corners[corners[:, 1] != 0, 0].max() == 2.5
    for ax in panel, errors[0], chart:
        ax.figure.canvas.draw()  # as mathematics, the name would not parse


def _rest_of_feet():
    return [np.zeros(shape) for shape in [(1, 4, 3), (1, 5, 2, 3), (1, 5, 3), (1, 5), (), (), ()]]


def test_the_map_of_reach_is_the_two_link_annulus():
    mesh = viz.plot_reach(ARM, "tool", plane="xy", cells=30).collections[0]
    corners, ease = mesh.get_coordinates(), mesh.get_array()
    cosine = ((((corners[1:, 1:] + corners[:-1, :-1]) / 2) ** 2).sum(-1) - 0.25) / 0.24
    inside = (cosine < 1) & (cosine > np.cos(2))
    clear = np.minimum(abs(cosine - 1), abs(cosine - np.cos(2))) > 0.01
    assert inside.sum() > 300 and (ease.mask != inside)[clear].all()
    np.testing.assert_allclose(ease[inside & clear], 0.12 * np.sqrt(1 - cosine[inside & clear] ** 2), atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: viz.draw(ARM, [0, np.nan]), "finite"),
        (lambda: viz.draw(ARM, PATH, frames="tol"), 'did you mean "tool"'),
        (lambda: viz.draw(ARM, PATH, scene=collision.sphere(np.ones(2))), "batch of scenes"),
        (lambda: viz.plot_joints(ARM, PATH, [0, 1]), "one for each row"),
        (lambda: viz.plot_reach(ARM, "tool", plane="ab"), "choose from"),
        (lambda: viz.animate(ARM, PATH, 0), "rate"),
        (lambda: viz.Movie(b"").save("movie.mp4"), ".gif"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(jk.JaxikError, match=message):
        call()


def test_a_traced_solution_falls_back_to_its_repr():
    shown = []
    jax.make_jaxpr(lambda x: shown.append(jk.Solution(x[0], x[0, 0], x, x[0, 0], x[0, 0])._repr_html_()))(PATH)
    assert shown == [None]
