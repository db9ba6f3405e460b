"""ProvisioningRequests: asking for a Workload's nodes, and answering such requests with any autoscaler."""
