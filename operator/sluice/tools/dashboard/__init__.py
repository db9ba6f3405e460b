"""A live, read-only page about queues, work and nodes."""
