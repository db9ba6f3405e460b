"""MultiKueue: this cluster, the manager, runs its work on other clusters, the workers. Read view.py first."""
