"""The scheduler's records of queues, cohorts and workloads, and the quota arithmetic. Read `records.py` first."""
