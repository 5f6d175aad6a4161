"""Recordings of Blender's iTaSC solver, replayed through jaxik. tests/data/blender/README.md has their format."""

import dataclasses
from typing import Any

import numpy as np

import jaxik as jk
from jaxik.rigs import Bone, Rig, RigChain

Record = dict[str, Any]

FPS = 24  # of every recording


def chains_of(rig: Rig, run: Record) -> list[RigChain]:
    """The chain of each constraint."""
    return [rig.chain(c["bone"], c["chain_length"], use_tail=c["use_tail"]) for c in run["constraints"]]


def rig_of(run: Record) -> Rig:
    """The run's bones. Blender ignores the locks of a bone outside every chain, and of the root of a pole's chain."""
    bones = [
        Bone(
            bone["name"],
            bone["parent"],
            head=bone["head"],
            quat=bone["rest_quat"],
            length=bone["length"],
            lock=bone["lock"],
            limits=bone["limit"],
            stiffness=bone["stiffness"],
            stretch=bone["stretch"],
            stretch_range=(0.1, 10),  # Blender's bones shorten too, and have no bounds
        )
        for bone in run["bones"]
    ]
    chains = chains_of(Rig(bones), run)
    bound = {name for chain in chains for name in chain.bones}
    bound -= {chain.bones[0] for chain, c in zip(chains, run["constraints"], strict=True) if c.get("pole_position")}
    return Rig(bone if bone.name in bound else dataclasses.replace(bone, lock="", limits=None) for bone in bones)


def tasks_of(rig: Rig, run: Record, frame: int) -> list[Any]:
    """The run's constraints in one frame."""
    tasks: list[Any] = []
    chains = chains_of(rig, run)
    for chain, c in zip(chains, run["constraints"], strict=True):
        pos = np.array(c["target_position"][frame], float)
        if c["type"] == "distance":
            tasks.append(chain.distance(pos, float(c["distance"]), c["mode"], weight=float(c["weight"])))
            continue
        turns, whole = any(c["orientation_axes"]), all(c["position_axes"])
        quat = np.array(c["target_quat"][frame] if c["target_quat"] else [1, 0, 0, 0], float)
        # Blender's orientation mask drops components of the error, which is what a weight of zero does here.
        rot_weight = c["orientation_weight"] * np.array(c["orientation_axes"], float)
        masked = not whole or (turns and not all(c["orientation_axes"]))
        tasks.append(
            chain.reach(
                pos,
                quat if turns or masked else None,
                axes={"bone": "frame", "target": "target"}[c["axis_frame"]] if masked else "world",
                pos_mask=c["position_axes"],
                pos_weight=float(c["weight"]),
                rot_mask=[turns] * 3,
                rot_weight=rot_weight,
            )
        )
        if c["pole_position"]:
            tasks.append(chain.pole(np.array(c["pole_position"], float), float(c["pole_angle"])))
    for bone in run["bones"]:
        if bone["rotation_weight"] and any(bone["name"] in chain.bones for chain in chains):
            tasks.append(rig.hold({bone["name"]: bone["start_quat"]}, weight=float(bone["rotation_weight"])))
    return tasks


def damping_of(solver: Record) -> jk.DLS | jk.SDLS:
    """The run's method of damping."""
    if solver["solver"] == "SDLS":
        return jk.SDLS()
    return jk.DLS(float(solver["damping_max"]), float(solver["damping_epsilon"]))


def joints_of(rig: Rig, run: Record) -> list[str]:
    """The joints that may move."""
    return sorted({joint for chain in chains_of(rig, run) for joint in chain.joints})


def frame_count(run: Record) -> int:
    """How many frames the run has."""
    return len(run["constraints"][0]["target_position"])


def start_of(rig: Rig, run: Record, frame: int) -> np.ndarray:
    """The animated pose. As in Blender, a chain with a pole is first turned to face its targets."""
    q = rig.configuration({bone["name"]: bone["start_quat"] for bone in run["bones"]})
    for chain, c in zip(chains_of(rig, run), run["constraints"], strict=True):
        if c.get("pole_position"):
            q = chain.aimed(q, c["target_position"][frame], c["pole_position"], c["pole_angle"])
    return q


def animate(rig: Rig, run: Record) -> np.ndarray:
    """Animation mode: the configurations (frames, nq), each solved afresh from the animated pose."""
    solver = run["solver"]
    settings = {
        "joints": joints_of(rig, run),
        "damping": damping_of(solver),
        "precision": float(solver["precision"]),
        "iterations": solver["iterations"] + 1,
    }
    frames = range(frame_count(run))
    return np.stack([jk.solve(rig.model, tasks_of(rig, run, k), start_of(rig, run, k), **settings).q for k in frames])


def simulate(rig: Rig, run: Record) -> np.ndarray:
    """Simulation mode: the configurations (frames, nq), from rest, with one step of the tracker for each frame."""
    solver = run["solver"]
    tracker = jk.Tracker(
        rig.model,
        feedback=float(solver["feedback"]),
        max_velocity=float(solver["velocity_max"]),
        substeps="auto" if solver["use_auto_step"] else solver["step_count"],
        min_substep=float(solver["step_min"]),
        max_substep=float(solver["step_max"]),
        reiterate=solver["reiteration_method"].lower(),
        precision=float(solver["precision"]),
        iterations=solver["iterations"] + 1,
        damping=damping_of(solver),
        joints=joints_of(rig, run),
    )
    state, path = tracker.init(rig.configuration({}), tasks_of(rig, run, 0)), []
    for k in range(frame_count(run)):
        state, _ = tracker.step(state, tasks_of(rig, run, k), 1 / FPS)
        path.append(state.q)
    return np.stack(path)


MODES = {"ANIMATION": animate, "SIMULATION": simulate}


def replay(run: Record) -> list[Record]:
    """Every frame of a run, with each bone's head, tail and orientation in the world."""
    rig = rig_of(run)
    path = MODES[run["solver"]["mode"]](rig, run)
    return [{key: x.tolist() for key, x in rig.poses(q)._asdict().items()} for q in path]
