"""Run every example, every notebook and the Python blocks of the README and the docs, two at a time.

    python .ci/manual.py [FILE ...] [--keep FOLDER]

Each runs in a process and an empty folder of its own. They share one cache of compiled programs, which starts empty.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIME_LIMIT = 900  # [s] for one file


def code_of(page: Path) -> str:
    """A page's Python blocks, on the lines that they have there, so that a traceback points into the page."""
    lines, indent = [], None
    for line in page.read_text(encoding="utf-8").splitlines():
        fence = re.fullmatch(r"( *)```(\w*)\s*", line)
        lines.append("" if fence or indent is None else line.removeprefix(indent))
        if fence:
            indent = fence[1] if fence[2] == "python" else None
    return "\n".join(lines)


def execute(path: Path) -> None:
    """Run one file in this process and folder. A notebook is left there with its outputs."""
    if path.suffix != ".ipynb":
        code = code_of(path) if path.suffix == ".md" else path.read_text(encoding="utf-8")
        main = sys.modules["__main__"] = type(sys)("__main__")
        sys.argv = [str(path)]
        exec(compile(code, str(path), "exec"), vars(main))
        return
    import nbclient
    import nbformat

    notebook = nbformat.read(path, 4)
    if any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells):
        sys.exit("a notebook is stored without outputs; clear them")
    nbformat.write(nbclient.execute(notebook, timeout=TIME_LIMIT), path.name)


def passes(path: Path, scratch: Path) -> bool:
    """Run one file in a process of its own, and say how it went."""
    folder, start = scratch / path.name, time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    cache = {"JAX_COMPILATION_CACHE_DIR": str(scratch / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2"}
    environment = os.environ | cache | ({} if path.suffix == ".ipynb" else {"MPLBACKEND": "agg"})
    command = [sys.executable, str(Path(__file__).resolve()), "--here", str(path)]
    try:
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=TIME_LIMIT)
        failure = f"\n{(result.stdout + result.stderr).decode(errors='replace')[-4000:]}" if result.returncode else ""
    except subprocess.TimeoutExpired:
        failure = "\nout of time"
    print(f"{'FAILED' if failure else 'ok':6} {time.monotonic() - start:4.0f} s  {path.name}{failure}", flush=True)
    return not failure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, help="by default all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to keep the figures and the cache")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--here", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        execute(arguments.here)
        return 0
    patterns = "examples/*.ipynb", "examples/*.py", "docs/**/*.md", "README.md"
    paths = [path.resolve() for path in arguments.files] or [x for each in patterns for x in sorted(ROOT.glob(each))]
    paths = [path for path in paths if path.suffix != ".md" or code_of(path).strip()]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda path: passes(path, Path(arguments.keep or scratch).resolve()), paths))
    print(f"{sum(results)} of {len(results)} passed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
