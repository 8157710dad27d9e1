"""Benchmarks: each module has a `run(bench)` that compares ours with an alternative, in one run."""
