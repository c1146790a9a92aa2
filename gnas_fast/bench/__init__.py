"""Timing the layers beside their peers, for `gnas-fast bench` and for `benchmarks/`."""
