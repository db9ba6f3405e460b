"""The counterparts of kube-scheduler's Filter plugins. Read `pod_set.py` first: it combines the others."""
