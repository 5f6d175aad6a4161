"""NVIDIA's kernel: PTX made by llvmlite, with one problem to a thread."""
