"""Keeps a record of each Workload in a database, for `sluice history`. No decision rests on it.

Read recorder.py first. It follows the store, observation.py makes a record of what it saw, and writer.py buffers
that for database.py. Every replica records, so a failover loses nothing: rows.py merges records in any order.
"""
