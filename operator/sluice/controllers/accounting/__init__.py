"""Stores usage. writer.py runs the writes that batches.py and folding.py plan. state/accounting/ does the counting."""
