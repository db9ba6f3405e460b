"""`sluice dashboard` and `sluice tree`: live, read-only views of queues, work and nodes, with the caller's rights.

Read `refresher.py` first: it turns watched objects into an `Overview`, which `server.py` serves to `static/`.
"""
