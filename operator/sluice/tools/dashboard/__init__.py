"""`sluice dashboard` and `sluice tree`: live, read-only views of queues, work and usage, with the viewer's rights.

Read `viewer.py` first. It asks a `Source`, which is the read API or else a copy of the cluster, and keeps the answers
for a moment. `routes.py` turns them into the JSON that `static/` shows.
"""
