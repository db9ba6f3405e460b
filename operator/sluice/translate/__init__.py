"""Translation between Kubernetes objects and the scheduler's facts and decisions."""
