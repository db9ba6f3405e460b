"""Why a workload waits, as a reason code and in plain words."""

from collections import Counter
from collections.abc import Callable

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.local_queue import accumulate
from sluice.scheduler.cache.records import FlavorOption, PendingPreemption, PendingWorkload
from sluice.scheduler.cache.resource_node import Charge, FlavorQuota
from sluice.scheduler.diagnosis.format import format_amount
from sluice.scheduler.flavorassigner.node_feasibility import why_never, why_not_now
from sluice.scheduler.flavorassigner.requests import GroupRequest, WorkloadRequests, clash, requests_of
from sluice.scheduler.types import UNQUEUED

_NAMED = 5  # how many victims, or queues of victims, a message names
_MOST_CHOICES = 1000
_WAITS_FOR_ROOM = "must wait for room on the nodes"

WaitReason = tuple[str, str]  # a reason code and a message


def explain(
    cache: Cache, assumed_pods: AssumedPods, entry: PendingWorkload, figures: bool = True
) -> WaitReason:
    """Without `figures`, one that merely waits gets words that do not depend on what is running."""
    queue = entry.queue
    if queue.inactive and not queue.exists:
        return "Misconfigured", queue.inactive.message
    if queue.inactive:
        return "Suspended", f"ClusterQueue {queue.name} is inactive: {queue.inactive.message}"
    if cache.is_excluded(entry):
        return "Misconfigured", f"the namespaceSelector of ClusterQueue {queue.name} excludes this namespace"
    requests = requests_of(entry, cache.settings)
    if requests.wait_reason is None:
        requests.wait_reason = _unsuited(entry, requests) or _among_many(entry)
    if kind(requests.wait_reason) != "WaitingForQuota":
        return requests.wait_reason
    if limited := cache.limits.refusal(entry.workload):
        return limited if figures or limited[0] != "WaitingForQuota" else requests.wait_reason
    if entry.may_be_placed and (causes := why_never(assumed_pods, entry, cache.settings)):
        return "TopologyPlacementFailed", f"can never fit on the present nodes: {causes}"
    return _lacking(cache, assumed_pods, entry, requests.needs) if figures else requests.wait_reason


def kind(wait_reason: WaitReason) -> str:
    """Quota and nodes take turns at being short. That is no news to those far down a deep queue."""
    reason, message = wait_reason
    waits_for_room = reason == "TopologyPlacementFailed" and message.startswith(_WAITS_FOR_ROOM)
    return "WaitingForQuota" if waits_for_room else reason


def _unsuited(entry: PendingWorkload, requests: WorkloadRequests) -> WaitReason | None:
    """Why the queue could not admit it even if nothing else ran."""
    name, needs = entry.queue.name, requests.needs
    if requests.uncovered:
        return "NoMatchingFlavor", f"ClusterQueue {name} has no quota for {', '.join(requests.uncovered)}"
    if requests.without_topology:
        lack = "it has no queue" if name == UNQUEUED else f"ClusterQueue {name} has none for it"
        return (
            "NoMatchingFlavor",
            f"pod set {requests.without_topology[0]} needs a flavor with a topology, and {lack}",
        )
    if _could_ever_fit(entry, needs):
        return None
    unmatched = [need for need in needs if all(mismatch for _, mismatch in need.options)]
    causes = _rejections(entry, unmatched or needs, _potential)
    if unmatched or (requests.may_clash and not _could_ever_fit(entry, needs, by_quota=False)):
        return "NoMatchingFlavor", f"no flavor of ClusterQueue {name} suits it: {causes}"
    return "ExceedsMaxQuota", f"can never fit in ClusterQueue {name}: {causes}"


def _among_many(entry: PendingWorkload) -> WaitReason:
    if entry.queue.name == UNQUEUED:
        return "TopologyPlacementFailed", f"{_WAITS_FOR_ROOM}, among many others"
    total: dict[str, int] = {}
    for pod_set in entry.workload.pod_sets:
        accumulate(total, pod_set.requests, pod_set.fewest)
    needs = " and ".join([f"{format_amount(r, amount)} {r}" for r, amount in sorted(total.items())])
    wanted = "quota and nodes" if entry.may_be_placed else "quota"
    message = f"must wait for {wanted} in ClusterQueue {entry.queue.name}, among many others"
    return "WaitingForQuota", f"{message}: needs {needs}" if needs else message


def _lacking(
    cache: Cache, assumed_pods: AssumedPods, entry: PendingWorkload, needs: list[GroupRequest]
) -> WaitReason:
    queue = entry.queue
    if causes := _rejections(entry, needs, FlavorQuota.available):
        return "WaitingForQuota", f"must wait for quota in ClusterQueue {queue.name}: {causes}"
    if entry.may_be_placed and (causes := why_not_now(assumed_pods, entry, cache.settings)):
        return "TopologyPlacementFailed", f"{_WAITS_FOR_ROOM}: {causes}"
    if entry.eq_class is not None and entry.eq_class.held_for:
        return "WaitingForQuota", _held(entry, entry.eq_class.held_for)
    if queue.name == UNQUEUED:
        return "TopologyPlacementFailed", f"{_WAITS_FOR_ROOM}: other workloads go first"
    if cache.blocked:
        return "WaitingForPodsReady", "must wait until the pods of all admitted workloads are ready"
    return "WaitingForQuota", f"must wait its turn in ClusterQueue {queue.name}: other workloads go first"


def _held(entry: PendingWorkload, queue: str) -> str:
    limit = entry.workload.run_limit
    how = "without a time limit" if limit is None else f"with a time limit of {limit:.0f} s"
    return f"must wait: room is reserved for the head of ClusterQueue {queue}, and {how} it could delay that"


def _potential(quota: FlavorQuota) -> int:
    return quota.potential


def _could_ever_fit(entry: PendingWorkload, needs: list[GroupRequest], by_quota: bool = True) -> bool:
    """Whether some choice of flavors fits an empty tree. With too many choices to try, it is assumed."""
    choices: list[tuple[list[tuple[GroupRequest, FlavorOption]], Charge]] = [
        ([], {})
    ]  # made so far, and what they take
    for _ in range(_MOST_CHOICES):
        if not choices:
            return False
        chosen, taken = choices.pop()
        if len(chosen) == len(needs):
            return True
        need = needs[len(chosen)]
        amounts = need.amounts(entry.workload.pod_sets[need.slot[0]].fewest) if by_quota else {}
        for option, mismatch in reversed(need.options):
            if mismatch or (chosen and clash(need, option, chosen)):
                continue
            total = dict(taken)
            for resource, amount in amounts.items():
                quota = option.quotas[resource]
                total[quota] = total.get(quota, 0) + amount
                if total[quota] > quota.potential:
                    break
            else:
                choices.append(([*chosen, (need, option)], total))
    return not any(all(mismatch for _, mismatch in need.options) for need in needs)


def _rejections(entry: PendingWorkload, needs: list[GroupRequest], room: Callable[[FlavorQuota], int]) -> str:
    """Why each flavor is refused, for every need that none has room for, even at the fewest pods."""
    pod_sets = entry.workload.pod_sets
    taken: Charge = {}
    chosen: list[tuple[GroupRequest, FlavorOption]] = []
    refusals: list[str] = []
    for need in needs:
        pod_set = pod_sets[need.slot[0]]
        amounts = need.amounts(pod_set.fewest)
        causes: list[str] = []
        for option, mismatch in need.options:
            flavor, quotas = option
            charge = {quotas[resource]: amount for resource, amount in amounts.items()}
            cause = mismatch or clash(need, option, chosen) or _shortfall(charge, taken, room)
            if not cause:
                resource_node.merge(taken, charge)
                chosen.append((need, option))
                break
            causes.append(f"flavor {flavor.name} {cause}")
        else:
            subject = f"for pod set {pod_set.name}, " if len(pod_sets) > 1 else ""
            refusals.append(subject + ("; ".join(causes) or "its resource group lists no flavor"))
    return "; ".join(refusals)


def _shortfall(charge: Charge, taken: Charge, room: Callable[[FlavorQuota], int]) -> str:
    lacks: list[str] = []
    for quota, amount in charge.items():
        before = taken.get(quota, 0)
        if not amount or before + amount <= room(quota):
            continue
        resource = quota.key.resource
        needs = format_amount(resource, amount)
        if before:
            needs += f" besides {format_amount(resource, before)} for earlier pod sets"
        if before + amount > quota.potential:
            lacks.append(
                f"{resource}: needs {needs}, at most {format_amount(resource, quota.potential)} possible"
            )
        else:
            lacks.append(
                f"{resource}: needs {needs}, {format_amount(resource, max(0, quota.available()))} free"
            )
    return f"lacks {' and '.join(lacks)}" if lacks else ""


def awaited(preemption: PendingPreemption) -> str:
    """Names the victims in the preemptor's namespace, and only counts the others."""
    namespace = preemption.entry.workload.key.namespace
    victims = [victim for victim in preemption.victims if not victim.gone]
    near = sorted(v.workload.key.name for v in victims if v.workload.key.namespace == namespace)
    far = Counter(v.queue.name for v in victims if v.workload.key.namespace != namespace)
    parts = near[:_NAMED]
    parts += [f"{count} in ClusterQueue {name}" for name, count in sorted(far.items())[:_NAMED]]
    if rest := len(near[_NAMED:]) + sum(count for _, count in sorted(far.items())[_NAMED:]):
        parts.append(f"{rest} more")
    if not parts and preemption.assignment.awaited:
        return "waiting for pods that are being stopped to leave its nodes"
    if not parts:
        return "waiting for workloads that others preempted to stop"
    subject = "1 preempted workload" if len(victims) == 1 else f"{len(victims)} preempted workloads"
    return f"waiting for {subject} to stop: {', '.join(parts)}"
