"""Kernels for rare events. `runtime.rare` writes the tables that they read from `Call.trace`."""
