"""Runs a scheduler in virtual time, for the simulator and for forecasts. Read `driver.py` first."""
