"""Gives pods that already run an admitted Workload."""
