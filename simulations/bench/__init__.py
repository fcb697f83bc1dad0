"""Benchmarks on real processes, with default settings and synced writes."""
