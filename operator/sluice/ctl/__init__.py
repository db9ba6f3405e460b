"""What the commands about queues and workloads work out, apart from flags and printing."""
