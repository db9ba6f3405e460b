"""Runs the scheduler over a trace of jobs in virtual time."""
