"""Starts and stops the operator, and decides when this replica runs the controllers.

Read `main.py` first, then `handlers.py` for what Kopf does and `leader.py` for leader election.
"""
