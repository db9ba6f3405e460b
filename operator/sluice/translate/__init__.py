"""Translation between Kubernetes objects and the engine's facts and decisions."""
