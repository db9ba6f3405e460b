"""`sluice doctor`, which checks an installation and changes nothing.

Read `checks.py` first: it lists the checks and reads the cluster. `findings.py` judges what was read, with no I/O.
"""
