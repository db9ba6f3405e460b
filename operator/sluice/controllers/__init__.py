"""The reconcilers of Workloads, queues, ProvisioningRequests and YuniKorn applications.

Read driver.py first, for the loop that they share, and then workload/.
"""
