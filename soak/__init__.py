"""Two replicas under load and under faults, watched by an independent checker. See docs/reliability.md."""
