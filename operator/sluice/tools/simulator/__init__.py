"""Runs the engine over a trace of jobs in virtual time."""
