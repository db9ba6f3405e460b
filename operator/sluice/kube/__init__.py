"""Talks to the API server, as client-go does for a Go controller. It knows nothing of queues or quota.

Read `store.py` first: reflectors fill the store, and its listeners add keys to a `WorkQueue`. Controllers
write through the `CachedClient`, which puts each reply into the store.
"""
