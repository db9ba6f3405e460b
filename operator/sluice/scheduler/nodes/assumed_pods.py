"""Forwards to `sluice.scheduler.cache.assumed_pods`."""

from sluice.scheduler.cache.assumed_pods import AssumedPod, AssumedPods
from sluice.scheduler.decisions import PreemptPods

DEPARTURE_SECONDS = PreemptPods.TIMEOUT_SECONDS
__all__ = ["DEPARTURE_SECONDS", "AssumedPod", "AssumedPods"]
