"""`sluice import`, which gives pods that already run an admitted Workload, so that they count against quota.

Read `run.py` first. It reads the cluster, has `planner.py` check every pod, and only then has `writes.py` import them.
"""
