"""Moves a cluster from Kueue to Sluice and out again, without disturbing running work.

Read `migration.py` first. `rollback.py` prepares the way back to Kueue, and `release.py` cleans up after an uninstall.
"""
