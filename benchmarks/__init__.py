"""Measurements. Run each with `uv run --group peers python -m benchmarks.NAME`."""
