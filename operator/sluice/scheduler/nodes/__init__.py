"""Sluice's copy of what kube-scheduler knows about nodes, and the placement of whole gangs on it.

Read `cache.py` first: `NodeCache` holds the nodes and their pods, and makes cheap snapshots. `filters/` says
how many pods of one pod set each node can take. `placement/` finds a node for every pod of a gang; its entry
point is `placement/gang.py`. `booking.py` is how room is kept for work that does not run yet.
"""
