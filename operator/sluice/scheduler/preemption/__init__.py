"""Chooses the victims that would let one workload start. Read `simulation.py` first."""
