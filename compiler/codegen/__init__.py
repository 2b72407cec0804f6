"""The lane layer over LLVM, and the maths and random numbers written on it."""
