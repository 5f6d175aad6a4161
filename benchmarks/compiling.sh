#!/usr/bin/env bash
# Run compiling.py in an environment that has one platform's plugin:  compiling.sh cuda|tpu [WORKLOAD ...]
# A plugin changes how JAX starts, so each has an environment of its own, in PLUGINS or else .venv/plugins.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
platform=${1:?name the platform: cuda or tpu}
venv=${PLUGINS:-$root/.venv/plugins}/$platform
export JAX_PLATFORMS=cpu

case $platform in
    cuda) plugin=(jax-cuda13-pjrt jax-cuda13-plugin nvidia-cuda-nvcc); offline=() ;;
    tpu)
        # libtpu asks a cloud's metadata server for its settings, so it is given them here and gets no network.
        unshare -n true 2> /dev/null || { echo "Skipped: libtpu must run without a network, and unshare -n is refused"; exit 0; }
        "${PYTHON:-python3}" -m pip index versions libtpu > /dev/null 2>&1 || { echo "Skipped: pip's index does not offer libtpu"; exit 0; }
        plugin=("jax[tpu]"); offline=(unshare -n)
        export TPU_SKIP_MDS_QUERY=1 TPU_LOG_DIR=disabled TPU_ACCELERATOR_TYPE=v5litepod-4 TPU_WORKER_HOSTNAMES=localhost ;;
    *) echo "no platform $platform; name cuda or tpu" >&2; exit 2 ;;
esac

if [ ! -e "$venv/.installed" ]; then
    "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/pip" install --quiet --editable "$root" "${plugin[@]}"
    "$venv/bin/pip" install --quiet --no-deps "example-robot-data>=6,<7"  # for the G1's file alone
    touch "$venv/.installed"
fi
exec "${offline[@]}" "$venv/bin/python" "$root/benchmarks/compiling.py" "$@"
