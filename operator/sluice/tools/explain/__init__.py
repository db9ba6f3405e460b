"""Says why work waits and when it will start, for `sluice explain`, `sluice list` and the dashboard.

Read inquiry.py first, which reads the cluster, and then explainer.py. An explanation starts from the Workload's
conditions (stored.py), and a snapshot of the scheduler adds its position and estimate (forecasts.py).
"""
