"""Replay a recording of Blender's iTaSC solver through jaxik, and print the bones' poses as JSON.

    python benchmarks/replay_blender.py tests/data/blender/hinge_reach.json

The format is described in tests/data/blender/README.md. The output is
`{run name: [{"head": ..., "tail": ..., "quat": ...} for each frame]}`, with one entry for each bone.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from judges.blender import replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path, help="a recording, as JSON")
    path = parser.parse_args().case
    try:
        runs = json.loads(path.read_text(encoding="utf-8-sig"))["runs"]
        print(json.dumps({run["name"]: replay(run) for run in runs}))
    except KeyError as error:
        parser.error(f"{path} is no recording that can be replayed: {error} is missing or unknown")
    except (OSError, ValueError) as error:
        parser.error(f"{path}: {error}")


if __name__ == "__main__":
    main()
