"""A real control plane on loopback with simulated nodes, for `sluice sandbox` and for the end-to-end tests.

Read `controlplane.py` first. `kubelet.py` and `autoscaler.py` stand in for the parts that would need real machines.
"""
