"""Reads YuniKorn's configuration and pod annotations, and converts its queues to Cohorts and ClusterQueues.

Read `tree.py` first. `validation.py` builds that tree from a queues.yaml, and `quotas.py` converts it.
"""
