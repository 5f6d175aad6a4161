"""What every JAX library needs: pytrees, batch axes, argument checks, random numbers, `jit`, safe text, progress."""
