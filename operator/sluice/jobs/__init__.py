"""The kinds of work that Sluice queues: their pod sets, and the writes that hold, start and stop them.

Read interface.py first, then integration.py. To add a kind, declare a `FrameworkIntegration` or a `JobIntegration`
under kinds/, and name it in `INTEGRATIONS` in registry.py. CONTRIBUTING.md has an example.
"""
