"""Decides when a pending workload is tried again, and keeps quota for preemptors. Read `manager.py` first."""
