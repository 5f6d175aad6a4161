"""The time that `import jaxik` adds to `import jax`, in fresh processes whose bytecode is cached."""

import os
import statistics
import subprocess
import sys

CODE = """
import time
import jax
wall, cpu = time.perf_counter(), time.process_time()
import jaxik
print(time.perf_counter() - wall, time.process_time() - cpu)
"""

if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    runs = [subprocess.check_output([sys.executable, "-c", CODE]).split() for _ in range(6)][1:]
    wall, cpu = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    print(f"import jaxik adds {wall:.3f} s ({cpu:.3f} s of CPU time), the median of {len(runs)} runs")
