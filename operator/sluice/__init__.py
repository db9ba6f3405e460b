"""Sluice admits batch work against quota. Every module is private: the `sluice` command is the interface."""

__all__: list[str] = []
