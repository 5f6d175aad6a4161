"""The CPU's kernel: LLVM vector code, with one problem to a lane, run on XLA's threads."""
