"""Decides which workloads start, wait or are preempted. It has no I/O and no clock: the caller passes the time.

Read `scheduler.py`, the only way in, with its inputs in `types.py` and its outputs in `decisions.py`. Then follow a
call of `schedule` through `loop.py` and `cycle.py`.
"""
