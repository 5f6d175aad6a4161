"""Tables of targets."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rigs_on_file import DATA
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik.io import load_targets, tables

POS, QUAT = [[0.25, -1, 2], [0.5, 0, 0.125]], [[0.6, 0, 0.8, 0], [0, 1, 0, 0]]
CLEAN = "x,y,z,qw,qx,qy,qz\n0.25,-1,2,0.6,0,0.8,0\n0.5,0,0.125,0,1,0,0\n"
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# " + CLEAN.replace(",", "   "),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'x,y,z,qw,qx,qy,qz\n"0,25",-1,2,"0,6",0,"0,8",0\n"0,5",0,"0,125",0,1,0,0',
    "title and gaps": "Goals, cell 3, Monday\nas x y z and turn\n,,,\n\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
    "joined exports": CLEAN.replace("\n0.5,", "\nx,y,z,qw,qx,qy,qz\n0.5,"),
    "any order": "Note; QZ; Z (mm); Qw; X [cm]; y_m; qy; qx\na;0;2000;.6;25;\N{MINUS SIGN}1;8E-1;0\n;0;125;0;50;0;0;+1",
    "ROS": CLEAN.replace("x,y,z,q", "position.x,position.y,position.z,q").replace("q", "pose.orientation."),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", SAME)
def test_a_table_reads_the_same_however_it_was_saved(form, encoding, tmp_path):
    (path := tmp_path / "goals.csv").write_text(SAME[form], encoding, newline="\r\n")
    np.testing.assert_allclose(np.hstack(load_targets(path)[:2]), np.hstack([POS, QUAT]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3,1,0,0,0", "w comes first or last"),
        ("x,y,z,q0,q1,q2,q3\n1,2,3,1,0,0,0", "w comes first or last"),
        ("x,y,z,qx,qy,qz\n1,2,3,0,0,0", 'lacks "qw"'),
        ("x,y,z,rx,ry,rz\n1,2,3,0,0,0", "does not say how it turns"),
        ("north,east,up\n1,2,3", "lacks"),
        ("x,y,z,X\n1,2,3,4", "both give x"),
        ("x,y,z\n0,5,1,2", "line 2.*decimal commas"),
        ("x;y;z\n1,234;1;2", "decimals or thousands"),
        ("x;y;z\n0,5;1;2\n1.5;1;2", "has a comma.*line 3"),
        ("x,y,z\n1,2,3\n1,,3", "line 3: column y is empty"),
        ("name,x,y,z\na,1,2,3\nTotal,1,2,3", 'line 3.*"Total"'),
        ("x,y,z\n1,n/a,3", 'line 2: column y holds "n/a"'),
        ("x [mm],y,z\n1,2,3", '"z" none'),
        ("x,y,z\n1,2,3\n#N/A,2,3", "line 3"),
        ("1,2\n1,2,3", "line 1: column 3 is empty"),
        ("0.4,O.1,0.3\n0.4,0.2,0.3", 'line 1: column 2 holds "O.1"'),
        ("0.4;0.1;0.3;\n0.4;0.2\n0.4;0.2;0.3", "line 2: column 3 is empty"),
        ("x,y,z,rx,ry,rz,rw\n1,2,3,0,0,1,1.57", "no unit quaternions"),
        ("x [ft],y,z\n1,2,3", 'no unit "ft"'),
        ("roll,pitch,yaw\n0,0,90", "too large for radians"),
        ("x,y,z\n\n", "no targets"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(text, cause, tmp_path):
    (path := tmp_path / "goals.csv").write_text(text)
    with pytest.raises(jk.FileError, match=cause):
        load_targets(path)


def test_options_and_units_settle_the_doubts(tmp_path):
    (path := tmp_path / "goals.csv").write_text("1,234;0;nan;0;0;0,8;0,6")
    for decimal, x in (",", 1.234), (None, 1.234):
        targets = load_targets(path, quat_order="xyzw", decimal=decimal)
        assert targets.pos[0, 0] == x and np.isnan(targets.pos[0, 2]) and targets.quat.tolist() == [[0.6, 0, 0, 0.8]]
    path.write_text("x;y;z\n1,234;1,000.5;2")
    assert load_targets(path, decimal=".").pos.tolist() == [[1234, 1000.5, 2]]
    path.write_text("name,yaw (deg),pitch_deg,roll [°]\n#1,30,20,10", "cp1252")
    pos, quat, names = load_targets(path)
    np.testing.assert_allclose(quat[0], Rotation.from_euler("xyz", [10, 20, 30], True).as_quat(scalar_first=True))
    assert pos is None and names == ["#1"]


def test_a_large_table_is_mapped_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(tables, "BLOCK_ROWS", 7)
    rows = np.random.default_rng(0).normal(size=(100, 7))
    np.savetxt(tmp_path / "goals.txt", rows)
    pos, quat, _ = load_targets(tmp_path / "goals.txt", quat_order="xyzw")
    assert isinstance(pos, np.memmap) and isinstance(quat, np.memmap)
    assert np.array_equal(np.hstack([pos, quat]), rows[:, [0, 1, 2, 6, 3, 4, 5]])


def test_arrays_are_read_and_never_unpickled(tmp_path):
    np.save(path := tmp_path / "goals.npy", jk.Pose(POS, QUAT).matrix())
    np.testing.assert_allclose(jk.Pose(*load_targets(path)[:2]).matrix(), np.load(path), atol=1e-12)
    np.save(path, np.hstack([POS, QUAT]))
    assert load_targets(path, quat_order="wxyz").quat.tolist() == QUAT
    np.save(path, np.array([{"x": 1}]), allow_pickle=True)
    with pytest.raises(jk.FileError, match="plain numbers"):
        load_targets(path)


@pytest.mark.parametrize(
    ("name", "names", "remark"),
    [("unclosed_quote.csv", "ABCD", "not closed.*line 2"), ("ditto_marks.csv", "ABCD", "not closed.*line 3")],
)
def test_a_stray_quotation_mark_swallows_no_row(name, names, remark):
    with pytest.warns(jk.JaxikWarning, match=remark):
        targets = load_targets(DATA / "faults" / name)
    assert targets.names == list(names) and targets.pos[:, 1].tolist() == [0.1, 0.2, 0.3, 0.3]


def test_a_name_may_start_with_a_hash_and_a_commented_goal_is_named(tmp_path):
    assert load_targets(DATA / "faults/names_with_hash.csv").pos[:, 1].tolist() == [0.1, 0.2, 0.3]
    (path := tmp_path / "goals.csv").write_text("x,y,z\n# the shelf\n1,2,3\n# 4,5,6\n")
    with pytest.warns(jk.JaxikWarning, match="looks like a goal was not read, on line 4$"):
        assert load_targets(path).pos.tolist() == [[1, 2, 3]]


def test_a_faulty_first_row_is_no_title(tmp_path):
    for text in ",,0.3\n1,2,3", "1m 2m 3m\n1 2 3":
        (tmp_path / "goals.csv").write_text(text)
        with pytest.warns(jk.JaxikWarning, match="was not read, on line 1$"):
            load_targets(tmp_path / "goals.csv")
    with pytest.raises(jk.FileError, match="line 1: column 2 is empty"):
        load_targets(DATA / "faults/gap_in_first_row.csv")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(*[st.sampled_from(["a", "#1", '"', '"b', 'c"', '""', '"d, e"', "", "# f"])] * 2), min_size=1),
    st.sampled_from(",;\t"),
)
def test_every_row_is_read_or_the_table_is_refused_at_a_line(tmp_path_factory, texts, delimiter):
    rows = [delimiter.join([name, "0.5", str(i), "0.25", note]) for i, (name, note) in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / "rows.csv"
    path.write_text("\n".join([delimiter.join(["name", "x", "y", "z", "note"]), *rows]))
    with warnings.catch_warnings(action="ignore"):
        try:
            assert load_targets(path).pos[:, 1].tolist() == list(range(len(rows)))
        except jk.FileError as error:
            assert error.line


@pytest.mark.parametrize(
    "turn",
    [
        "rx_deg,ry_deg,rz_deg",
        "tcp_rx,tcp_ry,tcp_rz",
        "phi,theta,psi",
        "A,B,C",
        "i,j,k",
        "nx,ny,nz",
        "rotX,rotY,rotZ",
        "twist [deg],speed,force",
    ],
)
def test_an_orientation_of_unknown_meaning_is_refused(turn, tmp_path):
    (path := tmp_path / "goals.csv").write_text(f"x,y,z,{turn}\n1,2,3,0,0,1")
    with pytest.raises(jk.FileError, match=f'"{re.escape(turn.split(",")[0])}" does not say how it turns'):
        load_targets(path)


def test_an_orientation_of_certain_meaning_is_used(tmp_path):
    assert load_targets(DATA / "faults/ori_quaternion.csv").quat.tolist() == [[0, 1, 0, 0]]
    with pytest.raises(jk.FileError, match="rx_deg"):
        load_targets(DATA / "faults/angles_with_units.csv")
    (path := tmp_path / "goals.csv").write_text("x,y,z,Roll angle,Pitch angle,Yaw angle\n1,2,3,0.1,0.2,0.3")
    wanted = Rotation.from_euler("xyz", [0.1, 0.2, 0.3]).as_quat(scalar_first=True)
    np.testing.assert_allclose(load_targets(path).quat[0], wanted)


def test_numbers_that_are_not_used_are_named(tmp_path):
    (path := tmp_path / "goals.csv").write_text("id,speed,x,y,z,note,,joint 1\n7,0.5,1,2,3,slowly,4,0")
    with pytest.warns(jk.JaxikWarning, match='the numbers in "speed", column 7, "joint 1" are not used$'):
        assert load_targets(path).pos.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["€", "ÄÖÜ", "Größe 5 µm", "a\N{NO-BREAK SPACE}b"])
def test_names_survive_every_encoding(name, encoding, tmp_path):
    (path := tmp_path / "goals.csv").write_text(f"name,x,y,z\n{name},0.4,0.1,0.3\n", encoding)
    assert load_targets(path).names == [name]
