"""Keeps the status and finalizers of queues, cohorts, flavors, topologies and checks. Read reconciler.py first."""
