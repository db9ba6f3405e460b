"""The read API: why work waits, when it will start, and who holds which quota and which nodes.

Read explainer.py first. It answers from a snapshot of the scheduler, in steps, with no I/O, both in the operator and
in the tools when they have to list the cluster themselves. server.py serves it through the aggregation layer.
"""
