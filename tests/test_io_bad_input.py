"""Damaged and oversized files: each loads or raises `FileError`, within bounded time and memory."""

import copy
import json
import os
import random
import re
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
from rigs_on_file import DATA
from test_io_mjcf import MACHINE
from test_io_mjcf_limits import ARM
from test_io_tables import SAME

import jaxik as jk
from jaxik.io import files

ROUNDS = int(os.environ.get("JAXIK_FUZZ_ROUNDS", "60"))
WORDS = [
    b"",
    b"0",
    b"-1",
    b"1e999",
    b"1e300",
    b"nan",
    b"9" * 30,
    b"0,5",
    b'"',
    b"<",
    b"{",
    b"}",
    b"[]",
    b"\n",
    b"\0",
    b"\xff",
]
VALUES = [None, -1, 0, 1, 2, 7, 0.5, 2**40, 10**400, 1e38, float("nan"), "", "x", True, [], [0], [[]], {}, [0, 0, 0, 0]]


def damaged(content, rng):
    words = re.findall(rb"[\w.+-]+|\s+|.", content, re.DOTALL)
    for _ in range(rng.randint(1, 3)):
        i, j = rng.randrange(len(words)), rng.randrange(len(words))
        match rng.randrange(8):
            case 0:
                del words[i + 1 : i + rng.choice([3, 30, len(words)])]
            case 1:
                words[i:i] = words[j : j + 40]
            case 2 | 3:
                words[i] = words[j]
            case 4:
                words[i] = rng.choice(WORDS)
            case _:
                numbers = [k for k, word in enumerate(words) if word[-1:].isdigit()]
                words[rng.choice(numbers or [i])] = rng.choice(WORDS[:8])
    return b"".join(words)


def misshapen(document, rng):
    """Well-formed JSON or TOML with one wrong value somewhere."""
    document = owner = copy.deepcopy(document)
    while True:
        key = rng.choice(list(owner) if isinstance(owner, dict) else range(len(owner)))
        if not (isinstance(owner[key], dict | list) and owner[key] and rng.random() < 0.9):
            owner[key] = rng.choice(VALUES)
            return document
        owner = owner[key]


def survives(read, path, content):
    path.write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore", category=jk.JaxikWarning):
            result = read(path)
    except jk.FileError as error:
        assert error.message and error.path.startswith(str(path.parent))
        return False
    assert not isinstance(result, jk.Clip) or np.isfinite(result.q).all()
    return True


DRIVES = """<equality><tendon tendon1="c" polycoef=".1 0 0 0 0"/></equality>
    <contact><exclude body1="a" body2="c"/></contact>
    <actuator><motor tendon="ab" gear="2" ctrlrange="-1 1"/><position joint="c" kp="9" ctrlrange="-1 1"/></actuator>
    <asset><mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1" scale="1 2 3" refquat="1 1 0 0"/></asset>
    <worldbody><geom type="mesh" mesh="m"/></worldbody>"""
SAMPLES = {
    "a.urdf": (jk.load, (DATA / "odd/mimic_chain.urdf").read_bytes()),
    "b.urdf": (jk.load, (DATA / "odd/bom_missing_meshes.urdf").read_bytes()),
    "a.xacro": (jk.load, (DATA / "odd/macro_arm.urdf.xacro").read_bytes()),
    "a.xml": (jk.load, MACHINE.encode()),
    "b.xml": (jk.load, ARM.format(DRIVES).encode()),
    "a.srdf": (jk.io.load_srdf, (DATA / "faults/precedence.srdf").read_bytes()),
    "a.bvh": (jk.load_clip, (DATA / "exports/biped.bvh").read_bytes()),
    "a.glb": (jk.load_clip, (DATA / "exports/biped.glb").read_bytes()),
    "a.csv": (jk.io.load_targets, SAME["any order"].encode()),
    "b.csv": (jk.io.load_targets, SAME["quoted decimal commas"].encode()),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files_load_or_are_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to the working folder
    shutil.copytree(DATA / "odd/parts", tmp_path / "parts")
    (read, content), rng = SAMPLES[name], random.Random(name)
    assert survives(read, tmp_path / name, content)
    assert not all([survives(read, tmp_path / name, damaged(content, rng)) for _ in range(ROUNDS)])  # noqa: C419


def test_misshapen_gltf_loads_or_is_refused(tmp_path):
    shutil.copy(DATA / "exports/biped.bin", tmp_path)
    document, rng = json.loads((DATA / "exports/biped.gltf").read_text()), random.Random(0)
    contents = (json.dumps(misshapen(document, rng)).encode() for _ in range(2 * ROUNDS))
    assert {survives(jk.load_clip, tmp_path / "a.gltf", content) for content in contents} == {True, False}


def gltf(accessor):
    channel = {"sampler": 0, "target": {"node": 0, "path": "translation"}}
    parts = {
        "animations": [{"channels": [channel], "samplers": [{"input": 0, "output": 0}]}],
        "accessors": [{"componentType": 5126, "type": "SCALAR", **accessor}],
        "bufferViews": [{"buffer": 0, "byteLength": 4}],
        "buffers": [{"uri": "data:;base64,AAAAAA=="}],
    }
    return json.dumps({"asset": {"version": "2.0"}, "nodes": [{}], **parts})


XACRO = '<robot xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'
ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
LAUGHS = f'<!DOCTYPE robot [<!ENTITY e0 "ha">{ENTITIES}]><robot name="&e12;"/>'
OVERSIZED = {
    "entities.urdf": (LAUGHS, "entity"),
    "entities.xacro": (LAUGHS, "entity"),
    "outside.urdf": ('<!DOCTYPE robot [<!ENTITY e SYSTEM "cycle.xml">]><robot>&e;</robot>', "entity"),
    "deep.urdf": ("<robot>" * 100_000, "nested more than 200"),
    "many.urdf": ("<robot>" + "".join(f'<link name="{i}"/>' for i in range(10_001)) + "</robot>", "10,000 links"),
    "cycle.xml": ('<mujoco><include file="cycle.xml"/></mujoco>', "includes itself"),
    "part.xml": ("<mujoco/>", ""),
    "includes.xml": ("<mujoco>" + '<include file="part.xml"/>' * 1001 + "</mujoco>", "1,000 includes"),
    "copies.xml": ('<mujoco><replicate count="9999"><replicate count="9999"/></replicate></mujoco>', "replicas"),
    "cycle.xacro": (XACRO.format('<xacro:include filename="cycle.xacro"/>'), "includes itself"),
    "macro.xacro": (XACRO.format('<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>'), "without end"),
    "deep.bvh": ("HIERARCHY ROOT a {" + " JOINT b {" * 100_000, "10,000 joints"),
    "deep.gltf": ("[" * 100_000, "nested"),
    "cycle.gltf": ('{"asset": {"version": "2.0"}, "nodes": [{"children": [1]}, {"children": [0]}]}', "cycle"),
    "outside.gltf": (gltf({"count": 2**40, "bufferView": 0}), "outside its buffer"),
    "zeros.gltf": (gltf({"count": 2**40}), "more than jaxik reads"),
    "huge.urdf": ("", "33,554,432 bytes"),
}
UNDER_A_CAP = """
import resource, sys, jaxik
from pathlib import Path
held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        jaxik.load(path), print()
    except jaxik.FileError as error:
        print(error.message)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.slow
def test_files_past_the_limits_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    for name, (text, _) in OVERSIZED.items():
        (tmp_path / name).write_text(text)
    os.truncate(tmp_path / "huge.urdf", 2**32)
    run = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *OVERSIZED], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for (name, (_, cause)), message in zip(OVERSIZED.items(), run.stdout.splitlines(), strict=True):
        assert cause in message, name


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "a.urdf").write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    with pytest.raises(jk.FileError, match="XML forbids"):
        jk.save(jk.Model.from_links([jk.Link("bell\a")]), path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    jk.save(jk.robots.ur5(), path)
    assert path.stat().st_mode & 0o777 == 0o600 and list(tmp_path.iterdir()) == [path]


KILLED = """
import os, sys
from jaxik.io import files
with files.replacing(sys.argv[1]) as file:
    file.write(b"half")
    os._exit(9)
"""


def test_the_draft_of_a_killed_save_goes_with_the_next(tmp_path):
    (path := tmp_path / "a.urdf").write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == 9
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) > 1
    jk.save(jk.robots.ur5(), path)
    assert list(tmp_path.iterdir()) == [path]


def test_what_is_saved_can_be_loaded_or_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MOTION_BYTES", 1000)
    monkeypatch.setattr(files, "MAX_DESCRIPTION_BYTES", 500)
    state = jk.TrackerState(*np.random.default_rng(0).normal(size=(3, 100, 7)))
    jk.save_state(state, tmp_path / "state.npz")
    assert np.array_equal(jk.load_state(tmp_path / "state.npz").memory, state.memory)
    with pytest.raises(jk.FileError, match="500 bytes"):
        jk.save(jk.robots.ur5(), tmp_path / "arm.urdf")
    assert [path.name for path in tmp_path.iterdir()] == ["state.npz"]
