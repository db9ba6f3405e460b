"""Answers check-capacity and atomic-scale-up ProvisioningRequests, so that they work with any autoscaler.

Read capacity_check.py first, which gives a request its first answer, then reconciler.py, which does the rest.
"""
