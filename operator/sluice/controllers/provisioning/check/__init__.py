"""Kueue's provisioning admission check: it asks for a Workload's nodes and reports the answer. Read plan.py first."""
