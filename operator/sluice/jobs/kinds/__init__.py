"""One module for each kind of work. The rest of Sluice reaches them through registry.py. Read pod.py first."""
