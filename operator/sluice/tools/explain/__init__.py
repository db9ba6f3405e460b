"""Gets the answers of `sluice explain`, `list`, `describe` and `tree`.

Read inquiry.py first. It asks the operator's read API, or where there is none, runs the same Explainer on a copy of
as much of the cluster as the caller may list (local.py).
"""
