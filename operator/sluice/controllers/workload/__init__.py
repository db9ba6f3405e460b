"""The Workload controller: it creates Workloads, writes their admissions and evictions, and starts and stops jobs.

Read scheduler_runner.py, which runs the scheduler, then reconciler.py, which writes, and plan.py, which chooses each
write. One key covers a Workload, its job and its pods, so their writes never race.
"""
