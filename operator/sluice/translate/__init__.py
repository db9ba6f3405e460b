"""Converts Kubernetes objects to the scheduler's types, and admissions back to objects. It does no I/O.

Read `records.py` first: it is what the store keeps of each object. `requests.py` and `shapes.py` read pod specs,
`queues.py` reads Kueue's objects, and `nodes.py` keeps the node cache in step with the cluster.
"""
