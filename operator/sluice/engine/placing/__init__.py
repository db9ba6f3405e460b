"""Joins the quota engine to the node model, so that quota, gang and nodes are decided together.

request.py          what a workload in given flavors asks of the nodes
tenancy.py          whose room is whose: slots, promises to preemptors, and who is leaving
nominator.py        the search for flavors that have both the quota and the nodes
room_trial.py       preemption by a queue's policies that frees both
pod_priority.py     preemption by pod priority, for work without a queue
prospects.py        why work waits for nodes, and whether it ever could fit
watch.py            when such work is tried again
replanning.py       new places for pods that lost theirs
"""
