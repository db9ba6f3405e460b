"""Prometheus metrics, under Kueue's names. Read collectors.py for the gauges, and workload.py for the counters."""
