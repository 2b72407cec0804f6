"""Engines and observers, fused into kernels."""
