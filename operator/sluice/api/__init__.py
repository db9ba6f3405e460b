"""The objects that Sluice reads and writes: their pydantic models, their validation, and the CRDs made from them.

Read workload.py and queues.py first. keys.py lists the labels and annotations, and config.py the settings.
"""
