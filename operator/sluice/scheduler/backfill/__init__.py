"""Lets workloads pass a blocked head only if they cannot delay it. Read `easy.py` first."""
