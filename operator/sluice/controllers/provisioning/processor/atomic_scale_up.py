"""The placeholders that an atomic request should have, and what their nodes say about it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import count, filterfalse, islice, zip_longest

from sluice.api.provisioning import PROVISIONED
from sluice.api.resources import PODS
from sluice.api.writes import Create, Delete, Update, Write
from sluice.controllers.provisioning.processor import placeholders
from sluice.controllers.provisioning.processor.pod_index import Consumer, Placeholder
from sluice.controllers.provisioning.processor.policy import NOT_FOUND, failure
from sluice.controllers.provisioning.processor.request_info import (
    SCALING_UP,
    RequestCondition,
    RequestedPods,
    RequestInfo,
)
from sluice.kube.client import ApiError
from sluice.scheduler.nodes.booked_capacity import Shares, place_most
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.placement.types import PodSetDemand

# Unless they choose a status, webhooks answer 400 and admission policies 422, as if the pod were malformed.
_DENIED = re.compile("(admission webhook|ValidatingAdmissionPolicy) .* denied (the )?request")


def progress(bound: int, total: int) -> RequestCondition:
    return RequestCondition(
        PROVISIONED, False, SCALING_UP, f"Waiting for nodes: {bound} of {total} pods have room"
    )


def deletions(pods: Collection[Placeholder]) -> list[Write]:
    return [Delete(PODS, pod.reference) for pod in pods]


def refusal(request: RequestInfo, error: ApiError, now: float) -> Update:
    """An invalid pod stays invalid, but a quota or a policy may allow tomorrow what it forbids today."""
    message = f"A placeholder pod was refused: {error}"
    if error.status == 403 or _DENIED.search(message):
        return request.answer(now, RequestCondition(PROVISIONED, False, NOT_FOUND, message))
    return failure(request, "FailedToCreatePods", message, now)


class ScaleUp:
    """Each consumer stands in for one placeholder from the moment that kube-scheduler can see it."""

    def __init__(
        self,
        request: RequestInfo,
        requested: RequestedPods,
        present: Collection[Placeholder],
        consumers: Collection[Consumer],
    ) -> None:
        self._request, self._needs, self._consumers = request, requested, consumers
        self._present = [pod for pod in present if not pod.marks]
        self._markers = [pod for pod in present if pod.marks]
        shares = Shares(requested.demands, ((consumer.uid, consumer.shape) for consumer in consumers))
        self.wanted = [demand.count for demand in shares.unclaimed()]

    def surplus(self, booked_nodes: Set[str]) -> list[Write]:
        """Those without a node go first, then those that share one with a consumer."""
        shared = {consumer.node for consumer in self._consumers}
        kept: Counter[int] = Counter()
        spare = [] if self._request.scaling else list(self._markers)
        for pod in sorted(
            self._present, key=lambda pod: (not pod.node, pod.node in shared, pod.node, pod.key)
        ):
            if (
                pod.outdated(booked_nodes)
                or pod.pod_set >= len(self.wanted)
                or kept[pod.pod_set] >= self.wanted[pod.pod_set]
            ):
                spare.append(pod)
            else:
                kept[pod.pod_set] += 1
        return deletions(spare)

    def missing(self) -> list[PodSetDemand]:
        """None once it is provisioned: by then, one may have gone to make way for a consumer."""
        present = Counter(pod.pod_set for pod in self._present)
        counts = [max(0, wanted - present[index]) for index, wanted in enumerate(self.wanted)]
        missing = [replace(demand, count=n) for demand, n in zip(self._needs.demands, counts, strict=True)]
        return missing if self._request.scaling and any(counts) else []

    def creations(
        self,
        snapshot: NodeCache,
        booked_nodes: Set[str],
        image: str,
        name_taken: Callable[[str], bool],
        *,
        may_mark: bool = True,
    ) -> Iterator[Write]:
        """Markers first. Placeholders follow once kube-scheduler has bound each marker or found it no room."""

        def names(pod_set: int) -> Iterator[str]:
            return filterfalse(name_taken, map(partial(placeholders.name_of, request, pod_set), count()))

        request, requested, missing = self._request, self._needs, self.missing()
        marked = {pod.marks for pod in self._markers}
        if may_mark and (unmarked := self._unmarked(snapshot, booked_nodes, marked)):
            for name, node in zip(names(len(missing)), unmarked, strict=False):
                yield Create(
                    PODS,
                    placeholders.marker(request, requested, name, node=node, model=snapshot, image=image),
                )
            return
        if not all(pod.node or pod.waited or pod.ended for pod in self._markers):
            return
        # kube-scheduler would bind them to booked room, so each may use a booked node only if it fits beside that.
        planned = place_most(snapshot, missing) if booked_nodes else [() for _ in missing]
        for index, (demand, nodes) in enumerate(zip(missing, planned, strict=True)):
            for name, own in zip_longest(islice(names(index), demand.count), nodes):
                booked = booked_nodes - {own}
                pod = placeholders.placeholder(
                    request, requested, index, name, model=snapshot, image=image, booked=booked, marked=marked
                )
                yield Create(PODS, pod)

    def _unmarked(self, model: NodeCache, booked_nodes: Set[str], marked: Set[str]) -> list[str]:
        """The nodes that still need a marker. Anti-affinity cannot name one that has no hostname label."""
        avoided = {
            node
            for index, demand in enumerate(self.missing())
            if demand.count
            for node in placeholders.nodes_to_avoid(self._request, self._needs, index, model, booked_nodes)
        }
        return sorted(
            node for node in avoided if (host := placeholders.hostname(model, node)) and host not in marked
        )

    def answer(self) -> RequestCondition | None:
        """None if the request says so already."""
        request = self._request
        pods: Sequence[Placeholder | Consumer] = [*self._present, *self._consumers]
        bound = sum(bool(pod.node) for pod in pods)
        if not request.scaling or request.verdict is None:
            return None
        if bound < request.total:
            news = progress(bound, request.total)
            return None if news.message == request.verdict.message else news
        if any(pod.waited for pod in self._present):
            return RequestCondition(
                PROVISIONED, True, "CapacityIsProvisioned", "Nodes have come for all its pods"
            )
        return RequestCondition(
            PROVISIONED, True, "CapacityIsFound", "The present nodes have room for all its pods"
        )
