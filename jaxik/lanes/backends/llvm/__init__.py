"""Printing graphs as LLVM IR, and compiling that, for the CPU and for CUDA alike."""
