#!/usr/bin/env bash
# Install jaxik from a wheel and from a git URL (the last commit), each into a fresh environment with no extras, and
# run it from outside the checkout. PYTHON chooses the interpreter.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

check() {
    local kind=$1 source="git+file://$root"
    "${PYTHON:-python3}" -m venv "$kind"
    if [ "$kind" = wheel ]; then
        "$kind/bin/pip" wheel --quiet --no-deps --wheel-dir dist "$root"
        source=$(echo dist/jaxik-*.whl)
    fi
    "$kind/bin/pip" install --quiet --no-compile "$source"
    "$kind/bin/jaxik" demo | tee "$kind.demo"
    grep -Eq 'success +(99|100)\.' "$kind.demo"
    "$kind/bin/python" - <<'PYTHON'
import importlib.util, pathlib, sys
import jaxik, jaxik.viz

package = pathlib.Path(jaxik.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").is_file(), "the types are not shipped"
for extra in "matplotlib", "viser", "mujoco", "trimesh", "xacro":
    assert not importlib.util.find_spec(extra), f"{extra} came with the core"
PYTHON
    if "$kind/bin/jaxik" view panda 2> "$kind.view"; then return 1; fi
    grep -F 'pip install ".[viewer]"' "$kind.view"
}

check wheel > wheel.log 2>&1 &
wheel=$!
check git > git.log 2>&1 &
git=$!
status=0
for kind in wheel git; do
    if wait "${!kind}"; then echo "== $kind: ok"; else echo "== $kind: FAILED"; status=1; fi
    cat "$kind.log"
done
exit $status
