"""The ways to run a program over a batch: a fused kernel for each of CPU, CUDA and TPU, and XLA's own operations."""
