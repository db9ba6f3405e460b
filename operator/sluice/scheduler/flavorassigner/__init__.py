"""Finds the flavors, pod counts and nodes with which one workload could be admitted. Read `assigner.py` first."""
