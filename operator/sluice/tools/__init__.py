"""Everything that people run, other than the operator itself. Start at `cli/main.py`, which lists the commands.

`cli` parses flags, and each of the other packages does the work of one command or one family of commands.
"""
