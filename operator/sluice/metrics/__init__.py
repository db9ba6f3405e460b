"""Prometheus metrics, under Kueue's names and labels."""
