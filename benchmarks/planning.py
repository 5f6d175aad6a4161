"""Plan every problem in a file with default settings, and write the paths for a judge to check.

    python benchmarks/planning.py PROBLEMS.json PATHS.json

Each problem has a `name`, a `start`, a `goal` and `obstacles`: boxes with a `size`, and cylinders with a `radius` and a
`height`, at `pos` and `quat`. PATHS.json maps each name to waypoints, or to null where jaxik reports a failure.
To compare with a release, run the same command with that release on PYTHONPATH.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxik as jk
from jaxik import collision, trajectory
from jaxik._core import progress
from jaxik.io import files, load_srdf

SHARED = Path(__file__).resolve().parents[2] / "shared" / "planning"
RATE = 200  # [Hz] of the waypoints; a judge joins them by straight lines


def arguments(description: str | None) -> argparse.ArgumentParser:
    """The options for a problem file and its robot."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", type=Path)
    parser.add_argument("--urdf", type=Path, help="default: panda_spherized.urdf, beside the problems or in ../shared")
    parser.add_argument("--srdf", type=Path, help="default: panda.srdf, likewise")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth problem")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def load(options: argparse.Namespace) -> tuple[jk.Model, collision.Body, list[dict[str, Any]]]:
    """The robot, its body, and the problems, each with a `scene` of the same capacity. Fills in the robot's files."""

    def beside(name: str) -> Path:
        return options.problems.with_name(name) if options.problems.with_name(name).exists() else SHARED / name

    options.urdf, options.srdf = options.urdf or beside("panda_spherized.urdf"), options.srdf or beside("panda.srdf")
    try:
        problems = json.loads(files.read_text(options.problems))[:: options.every]
        model = jk.load(options.urdf)
        body = collision.Body.from_model(model, ignore=load_srdf(options.srdf), mounted=[])
        capacity = max(len(problem["obstacles"]) for problem in problems)
        for problem in problems:
            problem["scene"] = collision.Scene.of(map(_obstacle, problem["obstacles"]), capacity)
            problem["start"], problem["goal"] = (np.reshape(problem[k], model.nq) * 1.0 for k in ("start", "goal"))
    except jk.FileError as error:
        sys.exit(str(error))
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"{options.problems}: not a list of problems as --help describes them ({error!r})")
    return model, body, problems


def _obstacle(entry: dict[str, Any]) -> collision.Scene:
    if entry["type"] == "box":
        return collision.box(entry["size"], entry["pos"], entry["quat"])
    if entry["type"] == "cylinder":
        return collision.cylinder(entry["radius"], entry["height"], entry["pos"], entry["quat"])
    raise ValueError(f"an obstacle of the unknown type {entry['type']}")


def _optimizer(name: str) -> Any:
    import optax

    return {
        "default": None,
        "adam": optax.adam(optax.cosine_decay_schedule(0.07, 60, 0.05), 0.8, 0.95),
        "lbfgs": optax.lbfgs(),
    }[name]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("paths", type=Path)
    parser.add_argument("--optimizer", choices=["default", "adam", "lbfgs"], default="default")
    parser.add_argument("--limits", action="store_true", help="with a jerk of 500 rad/s^3, and the model's torques")
    parser.add_argument("--batch", action="store_true", help="also plan all problems in one call")
    options = parser.parse_args()
    if options.paths.resolve() == options.problems.resolve():
        parser.error("the paths would overwrite the problems; give them another file")
    (model, body, problems), optimizer = load(options), _optimizer(options.optimizer)
    settings = {"optimizer": optimizer, "seed": options.seed}
    settings |= {"max_jerk": 500.0, "max_effort": model.max_effort} if options.limits else {}

    def timed(problem: dict[str, Any]) -> tuple[trajectory.Plan, float]:
        began, ends = time.perf_counter(), (problem["start"], problem["goal"])
        result = trajectory.plan(model, *ends, body, problem["scene"], **settings)
        return jax.block_until_ready(result), time.perf_counter() - began

    print(f"first plan, with the one compile: {timed(problems[0])[1]:.1f} s")
    paths, groups = {}, defaultdict(list)
    for problem in progress.bar(problems, label="planning", unit="problem"):
        result, seconds = timed(problem)
        name, found = problem["name"], result.trajectory
        paths[name] = found.resample(RATE).q.astype(float).round(6).tolist() if result.success else None
        if not result.success:
            print(f"{name}: {result}")
        row = result.success, seconds, result.rounds, found.length, found.duration, result.verdict.clearance
        groups[name.rpartition("/")[0] or "other"].append(row)
    files.write(options.paths, json.dumps(paths))

    groups["all"] = [row for rows in groups.values() for row in rows]
    print(f"{'':20}  success  retried  median ms  p99 ms  length rad  duration s  clearance mm")
    for name, rows in groups.items():
        success, seconds, rounds, *quality = np.array(rows, float).T
        length, duration, clearance = (np.median(x[success > 0]) if success.any() else np.nan for x in quality)
        print(
            f"{name:20} {success.sum():4.0f}/{len(rows):<4}{(rounds > 1).sum():8} {1000 * np.median(seconds):10.1f}"
            f"{1000 * np.quantile(seconds, 0.99):8.0f} {length:11.2f} {duration:11.2f} {1000 * clearance:13.1f}"
        )
    print("Length, duration and clearance are medians over the successes; `retried` counts those with more rounds.")
    if options.batch:
        fields = [{key: problem[key] for key in ("start", "goal", "scene")} for problem in problems]
        seconds = timed(jax.tree.map(lambda *own: np.stack(own), *fields))[1]
        print(f"in one call: {seconds:.2f} s, against {sum(row[1] for row in groups['all']):.2f} s in turn")


if __name__ == "__main__":
    main()
