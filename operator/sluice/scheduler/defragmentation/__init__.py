"""Moves admitted work, so that work which has quota but fits no node can start. Read moves.py first."""
