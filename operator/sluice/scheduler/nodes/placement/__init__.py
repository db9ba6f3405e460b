"""Finds a node for every pod of a gang, or for none. Read `gang.py` first, then `search.py`."""
