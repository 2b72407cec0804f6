"""Speed and accuracy measurements. Run each with `uv run --group peers python -m benchmarks.NAME`."""
