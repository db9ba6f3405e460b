"""The life of a Workload and its work. One key, the Workload's name, covers both, so their writes never race."""
