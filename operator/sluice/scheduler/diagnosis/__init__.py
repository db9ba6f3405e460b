"""Explains why a workload waits. Read `reasons.py` first."""
