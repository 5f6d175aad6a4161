"""What the tests and the benchmarks share: the cases that jaxik is tried on, and the measures of its answers."""
