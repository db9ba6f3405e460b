"""Runs pods that were written for YuniKorn. Its queues become quota, and each application id a BatchApplication.

Read plan.py first, for an application's life, then queue_tree.py, for how the queues reach the scheduler.
"""
