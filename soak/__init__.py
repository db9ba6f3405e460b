"""Two replicas under load and under faults, watched by an independent checker. See soak/README.md."""
