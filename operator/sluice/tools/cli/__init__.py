"""The `sluice` command: flags and printing. Read `main.py` first; it maps each command to its module in `commands/`.

`--help` loads this whole package and must be quick, so heavy modules are imported inside the commands that run them.
"""
