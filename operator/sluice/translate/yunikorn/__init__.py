"""YuniKorn's queues and pods, in Sluice's terms."""
