"""Both sides of the cluster autoscaler's ProvisioningRequest: `check/` creates requests, `processor/` answers them."""
