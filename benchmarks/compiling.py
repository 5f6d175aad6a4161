"""Compile each workload for an H100 or a TPU v5e that is not here, and report the time and the registers.

    bash benchmarks/compiling.sh cuda|tpu [WORKLOAD ...]

That script makes an environment with the platform's plugin, and runs this in it. Each workload has 100,000 problems
and a new process. A time is that of tracing, lowering and XLA's compile, and for CUDA of `ptxas` on every kernel.
It exits with 1 if a program has no fused kernel or does not compile, or if the Panda's search spills registers.
"""

import functools
import importlib.metadata
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
from jax.experimental import topologies

from jaxik.lanes import inspection
from jaxik.lanes.backends.cuda.calling import CUSTOM_CALL
from judges.workloads import WORKLOADS

COUNT = 100_000
H100 = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "core_count": 132,
    "fpus_per_core": 128,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 10**9,
    "cuda_compute_capability": "{ major: 9 }",
}


def absent_device(platform: str) -> jax.Device:
    if platform == "tpu":
        return topologies.get_topology_desc("v5e:2x2", "tpu").devices[0]
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    description = f'gpu_device_info {{ {fields} }} platform_name: "CUDA" dnn_version_info {{ major: 9 }}'
    return topologies.get_topology_desc("h100", "cuda", target_config=description, topology="1x1x1").devices[0]


def assemble(ptx: bytes) -> tuple[float, int, int]:
    """The seconds that `ptxas` takes for an H100, the kernel's registers, and the bytes that it spills."""
    ptxas = next(file.locate() for file in importlib.metadata.files("nvidia-cuda-nvcc") or [] if file.name == "ptxas")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx)
        start = time.perf_counter()
        done = subprocess.run([ptxas, "-v", "-arch=sm_90", "kernel.ptx"], cwd=folder, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    registers, spilled = (int(re.findall(rf"(\d+) {what}", done.stderr)[0]) for what in ("registers", "bytes spill"))
    return seconds, registers, spilled


def report(platform: str, name: str) -> None:
    workload = WORKLOADS[name]()
    placed = jax.sharding.SingleDeviceSharding(absent_device(platform))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((COUNT, *x.shape[1:]), x.dtype), workload.inputs(2))
    function = functools.partial(workload.run, "native")
    start = time.perf_counter()
    lowered = jax.jit(function, in_shardings=placed).lower(shapes)
    lowering = time.perf_counter() - start
    text = lowered.compile().as_text()
    total = time.perf_counter() - start
    if (CUSTOM_CALL if platform == "cuda" else "tpu_custom_call") not in text:
        sys.exit(f"{workload.name} has no fused kernel")
    lines = [f"  tracing and lowering {lowering:.1f} s, XLA {total - lowering:.1f} s"]
    for kernel in inspection.kernels(function, shapes, platform="cuda") if platform == "cuda" else ():
        seconds, registers, spilled = assemble(kernel.code)
        total += seconds
        lines.append(f"  {kernel.name}: ptxas {seconds:.1f} s, {registers} registers, {spilled:,} bytes spilled")
        if (name, kernel.name) == ("panda", "search") and spilled:
            sys.exit(f"the Panda's search spills {spilled} bytes")
    print(f"{workload.name}, for {platform}: {total:.1f} s", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    platform, *names = sys.argv[1:]
    if len(names) == 1:
        report(platform, names[0])
    else:
        sys.exit(any(subprocess.call([sys.executable, __file__, platform, name]) for name in names or WORKLOADS))
