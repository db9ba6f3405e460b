"""ClusterQueue, Cohort and LocalQueue: the quota tree, and the way into it from a namespace."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.api.base import Conditions, Model, Object, Selector, empty, optional
from sluice.api.field_types import Int64, LabelKey, Name, NonNegativeQuantity, Quantity, Timestamp
from sluice.api.schema import IMMUTABLE, REQUIRED, SET, Schema, ValidationRule, keyed

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
CheckName = Annotated[str, Schema(minLength=1, maxLength=316)]

_STOPPED = ("Hold", "HoldAndDrain")
_STOP_POLICY = (
    "Hold admits nothing more and drops reservations that are not yet admitted. "
    "HoldAndDrain also evicts what is running."
)


class ResourceQuota(Model):
    name: LabelKey = Field(description="The resource, such as cpu or nvidia.com/gpu.")
    nominal_quota: NonNegativeQuantity = Field(description="How much can be used without borrowing.")
    borrowing_limit: NonNegativeQuantity | None = optional(
        "The most that may be borrowed on top of nominalQuota. Unset means no limit."
    )
    lending_limit: NonNegativeQuantity | None = optional(
        "The most idle quota that others in the cohort may use. Unset means all of it."
    )


class FlavorQuotas(Model):
    name: Name = Field(description="The ResourceFlavor. The queue is inactive while it does not exist.")
    resources: Annotated[list[ResourceQuota], keyed("name", minItems=1, maxItems=64)] = Field(
        description="One quota for each covered resource, in the same order."
    )


class ResourceGroup(Model):
    covered_resources: Annotated[list[LabelKey], Schema(minItems=1, maxItems=64)] = Field(
        description="Resources that a pod set takes from one and the same flavor."
    )
    flavors: Annotated[list[FlavorQuotas], keyed("name", minItems=1, maxItems=64)] = Field(
        description="The flavors that provide them, in the order in which they are tried."
    )


ResourceGroups = Annotated[
    list[
        Annotated[
            ResourceGroup,
            ValidationRule(
                "self.flavors.all(f, f.resources.map(r, r.name) == self.coveredResources)",
                "every flavor must list exactly the coveredResources, in the same order",
                field="flavors",
            ),
        ]
    ],
    Schema(maxItems=16),
    ValidationRule(
        "self.all(g, g.coveredResources.all(r, self.exists_one(h, r in h.coveredResources)))",
        "a resource can be covered by one group only",
    ),
    # Adding two keyed lists merges the items that share a key. Comparing names would exceed the cost budget.
    ValidationRule(
        "self.all(g, self.exists_one(h, size(g.flavors + h.flavors) < size(g.flavors) + size(h.flavors)))",
        "a flavor can be in one group only",
    ),
]


def _every_quota(test: str) -> str:
    quotas = f"self.resourceGroups.all(g, g.flavors.all(f, f.resources.all(r, {test})))"
    return f"!has(self.resourceGroups) || {quotas}"


def _needs(limit: str, parent: str) -> ValidationRule:
    return ValidationRule(
        f"has(self.{parent}) || {_every_quota(f'!has(r.{limit})')}",
        f"a {limit} needs a cohort to share with: set spec.{parent} or remove the limit",
        field="resourceGroups",
    )


class FairSharing(Model):
    weight: NonNegativeQuantity = Field(
        1, description="Under fair sharing, twice the weight earns twice the share. With 0 it always yields."
    )


class FlavorFungibility(Model):
    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = Field(
        "MayStopSearch", description="Whether to settle for a flavor that fits only by borrowing."
    )
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = Field(
        "TryNextFlavor", description="Whether to settle for a flavor that fits only by preempting."
    )
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = optional(
        "Which to choose when every flavor needs one or the other."
    )


class BorrowWithinCohort(Model):
    policy: Literal["Never", "LowerPriority"] = Field(
        "Never", description="Whether a workload that will borrow may preempt in other queues."
    )
    max_priority_threshold: int | None = optional("The highest priority that it may preempt.")


class ClusterQueuePreemption(Model):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = Field(
        "Never", description="Which of this queue's own workloads a waiting one may preempt."
    )
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = Field(
        "Never", description="Which workloads of borrowing queues may be preempted to get quota back."
    )
    borrow_within_cohort: Annotated[BorrowWithinCohort, Schema(default={})] = empty(
        BorrowWithinCohort, "Preemption in order to borrow. Fair sharing ignores it."
    )


class AdmissionCheckStrategyRule(Model):
    name: CheckName = Field(description="The AdmissionCheck.")
    on_flavors: Annotated[list[Name], SET, Schema(maxItems=64)] = empty(
        list, "Run the check only for workloads on these flavors of the queue. Empty means all."
    )


class AdmissionChecksStrategy(Model):
    admission_checks: Annotated[
        list[AdmissionCheckStrategyRule], REQUIRED, keyed("name", minItems=1, maxItems=64)
    ] = empty(list, "The checks, and the flavors that each applies to.")


class AdmissionScope(Model):
    # Not a Literal: Kueue's v1beta1 stores any string here.
    admission_mode: Annotated[
        str, Schema(enum=["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"])
    ] = Field(description="Whether the LocalQueues that have used least lately go first.")


class ConcurrentAdmissionConstraints(Model):
    last_acceptable_flavor_name: Name | None = optional("The last flavor worth moving to.")


class ConcurrentAdmissionMigration(Model):
    mode: Literal["TryPreferredFlavors", "RetainFirstAdmission"] = Field(
        description="Whether an admitted workload moves to a better flavor."
    )
    constraints: ConcurrentAdmissionConstraints | None = optional("Limits on such moves.")


class ConcurrentAdmissionPolicy(Model):
    migration: ConcurrentAdmissionMigration = Field(description="Moves between flavors.")


class ClusterQueueSpec(Model):
    resource_groups: ResourceGroups = empty(list, "The quota, by group of resources and then by flavor.")
    cohort_name: Name | None = optional(
        "The cohort in which idle quota is lent and borrowed. It needs no Cohort object."
    )
    queueing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] = Field(
        "BestEffortFIFO",
        description="Workloads go by priority, then age. One that does not fit blocks those behind it "
        "under StrictFIFO, and is passed under BestEffortFIFO.",
    )
    namespace_selector: Selector | None = optional(
        "The namespaces that may use this queue. {} selects all; leaving it out selects none.",
    )
    flavor_fungibility: Annotated[
        FlavorFungibility,
        Schema(default={}),
        ValidationRule(
            "!has(self.preference) || self.whenCanBorrow == 'TryNextFlavor'"
            " && self.whenCanPreempt == 'TryNextFlavor'",
            "needs whenCanBorrow and whenCanPreempt both to be TryNextFlavor",
            field="preference",
        ),
    ] = empty(FlavorFungibility, "When to stop looking for a better flavor.")
    preemption: Annotated[
        ClusterQueuePreemption,
        Schema(default={}),
        ValidationRule(
            "self.reclaimWithinCohort != 'Never' || !has(self.borrowWithinCohort)"
            " || self.borrowWithinCohort.policy == 'Never'",
            "needs a reclaimWithinCohort other than Never",
            field="borrowWithinCohort",
        ),
    ] = empty(ClusterQueuePreemption, "Whom a waiting workload may evict. By default, nobody.")
    admission_checks_strategy: AdmissionChecksStrategy | None = optional(
        "Checks that must pass after quota is reserved and before a workload starts."
    )
    stop_policy: StopPolicy = Field("None", description=_STOP_POLICY)
    fair_sharing: FairSharing | None = optional("This queue's standing in its cohort.")
    admission_scope: AdmissionScope | None = optional("Fairness among this queue's LocalQueues.")
    concurrent_admission_policy: ConcurrentAdmissionPolicy | None = optional(
        "Kept for compatibility with Kueue; Sluice does not act on it. Immutable."
    )

    @property
    def stopped(self) -> bool:
        return self.stop_policy in _STOPPED

    @property
    def flavor_names(self) -> list[str]:
        return [flavor.name for group in self.resource_groups for flavor in group.flavors]

    @property
    def check_rules(self) -> list[AdmissionCheckStrategyRule]:
        return self.admission_checks_strategy.admission_checks if self.admission_checks_strategy else []

    @property
    def check_names(self) -> list[str]:
        return [rule.name for rule in self.check_rules]


class ResourceUsage(Model):
    name: str = Field(description="The resource.")
    total: Quantity = Field(0, description="The amount in use, borrowed or not.")
    borrowed: Quantity = Field(0, description="The part of it that is beyond the nominal quota.")


class FlavorUsage(Model):
    name: Name = Field(description="The ResourceFlavor.")
    resources: Annotated[list[ResourceUsage], keyed("name", maxItems=64)] = Field(
        description="The use of each of its resources."
    )


class FairSharingStatus(Model):
    weighted_share: Annotated[Int64, REQUIRED] = Field(
        0, description="Thousandths of the cohort's scarcest resource that are borrowed, over the weight."
    )


class QueueStatus(Model):
    conditions: Conditions = empty(list, "Active says whether the queue can admit, and if not, why.")
    pending_workloads: int = Field(0, description="Workloads that wait for quota.")
    reserving_workloads: int = Field(0, description="Unfinished workloads that hold quota, admitted or not.")
    admitted_workloads: int = Field(0, description="Unfinished workloads that are admitted.")


FlavorUsages = Annotated[list[FlavorUsage], keyed("name", maxItems=64)]


class ClusterQueueStatus(QueueStatus):
    flavors_reservation: FlavorUsages = empty(list, "Quota held by reserving workloads.")
    flavors_usage: FlavorUsages = empty(list, "Quota held by admitted workloads.")
    fair_sharing: FairSharingStatus | None = optional("Reported while fair sharing is on.")


class ClusterQueue(Object):
    """A pool of quota, with the rules for who may draw on it and in what order."""

    kind: str = "ClusterQueue"
    spec: Annotated[
        ClusterQueueSpec,
        _needs("borrowingLimit", "cohortName"),
        _needs("lendingLimit", "cohortName"),
        # Parsing quantities would exceed the cost budget, so the webhook compares those with a suffix.
        ValidationRule(
            _every_quota(
                "!has(r.lendingLimit) || type(r.lendingLimit) in [string] || type(r.nominalQuota) in [string]"
                " || int(r.lendingLimit) <= int(r.nominalQuota)"
            ),
            "a lendingLimit cannot exceed its nominalQuota",
            field="resourceGroups",
        ),
    ] = empty(ClusterQueueSpec, "The quota and the policies.")
    status: ClusterQueueStatus = empty(ClusterQueueStatus, "What waits and what is in use.")


class CohortSpec(Model):
    parent_name: Name | None = optional(
        "The cohort above this one. Queues under a cycle of parents admit nothing."
    )
    resource_groups: ResourceGroups = empty(list, "Quota for the members to share, on top of their own.")
    fair_sharing: FairSharing | None = optional("This cohort's standing under its parent.")


class CohortStatus(Model):
    fair_sharing: FairSharingStatus | None = optional("Reported while fair sharing is on.")


class Cohort(Object):
    """A group of ClusterQueues and other cohorts that lend each other their idle quota."""

    kind: str = "Cohort"
    spec: Annotated[
        CohortSpec, _needs("borrowingLimit", "parentName"), _needs("lendingLimit", "parentName")
    ] = empty(CohortSpec, "The cohort's place in the tree, and its own quota.")
    status: CohortStatus = empty(CohortStatus, "The cohort's share.")


class LocalQueueSpec(Model):
    cluster_queue: Annotated[Name, IMMUTABLE] = Field(
        "", description="The ClusterQueue to draw on. Immutable."
    )
    stop_policy: StopPolicy = Field("None", description=_STOP_POLICY)
    fair_sharing: FairSharing | None = optional(
        "This queue's standing among the LocalQueues of its ClusterQueue."
    )

    @property
    def stopped(self) -> bool:
        return self.stop_policy in _STOPPED


class LocalQueueResourceUsage(Model):
    name: str = Field(description="The resource.")
    total: Quantity = Field(0, description="The amount in use.")


class LocalQueueFlavorUsage(Model):
    name: Name = Field(description="The ResourceFlavor.")
    resources: Annotated[list[LocalQueueResourceUsage], keyed("name", maxItems=64)] = Field(
        description="The use of each of its resources."
    )


class LocalQueueAdmissionFairSharingStatus(Model):
    consumed_resources: dict[str, Quantity] = Field(
        description="Past use, fading with the configured half-life."
    )
    last_update: Timestamp = Field(description="When that was last sampled.")


class LocalQueueFairSharingStatus(FairSharingStatus):
    admission_fair_sharing_status: LocalQueueAdmissionFairSharingStatus | None = optional(
        "The history that orders this queue against its neighbours."
    )


LocalQueueFlavorUsages = Annotated[list[LocalQueueFlavorUsage], keyed("name", maxItems=64)]


class LocalQueueStatus(QueueStatus):
    flavors_reservation: LocalQueueFlavorUsages = empty(list, "Quota held by reserving workloads.")
    flavors_usage: LocalQueueFlavorUsages = empty(list, "Quota held by admitted workloads.")
    fair_sharing: LocalQueueFairSharingStatus | None = optional(
        "Reported while admission fair sharing is on."
    )


class LocalQueue(Object):
    """A namespace's way into a ClusterQueue. Work names it in the kueue.x-k8s.io/queue-name label."""

    kind: str = "LocalQueue"
    spec: LocalQueueSpec = empty(LocalQueueSpec, "Where the queue leads.")
    status: LocalQueueStatus = empty(LocalQueueStatus, "What waits and what is in use.")
