"""Limits on resource-hours. Read registry.py first. ../../budget_review.py acts on what it says."""
