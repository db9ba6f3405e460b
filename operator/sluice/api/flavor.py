"""ResourceFlavor and Topology: which nodes a kind of quota stands for, and how they are arranged."""

from typing import Annotated

from pydantic import Field

from sluice.api.base import Model, Object, empty, optional
from sluice.api.field_types import Int64, LabelKey, LabelValue, Name, Timestamp
from sluice.api.keys import HOSTNAME
from sluice.api.schema import ATOMIC, LABEL_KEY, Schema, ValidationRule

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


class Taint(Model):
    key: LabelKey = Field(description="The taint's key.")
    value: LabelValue | None = optional("The taint's value.")
    effect: Annotated[str, Schema(enum=list(EFFECTS))] = Field(
        description="Only NoSchedule and NoExecute keep a workload off the flavor."
    )
    time_added: Timestamp | None = optional("When the taint was put on.")


class Toleration(Model):
    key: Annotated[str, Schema(maxLength=317, pattern=f"^({LABEL_KEY})?$")] | None = optional(
        "The taint key to tolerate. Without one, Exists tolerates every taint."
    )
    operator: Annotated[str, Schema(enum=["Equal", "Exists"])] | None = optional(
        "Equal, the default, compares the value. Exists takes any."
    )
    value: str | None = optional("The taint value that Equal asks for.")
    effect: Annotated[str, Schema(enum=list(EFFECTS))] | None = optional(
        "The effect to tolerate. Without one, all of them."
    )
    toleration_seconds: Int64 | None = optional("How long a pod may outstay a NoExecute taint.")


_EXISTS = "has(self.operator) && self.operator == 'Exists'"
_CoherentToleration = Annotated[
    Toleration,
    ValidationRule(f"has(self.key) || {_EXISTS}", "must be Exists when there is no key", field="operator"),
    ValidationRule(
        f"!({_EXISTS} && has(self.value) && self.value != '')",
        "must be empty when the operator is Exists",
        field="value",
    ),
    ValidationRule(
        "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'",
        "must be NoExecute when tolerationSeconds is set",
        field="effect",
    ),
]


class ResourceFlavorSpec(Model):
    node_labels: Annotated[dict[str, LabelValue], ATOMIC, Schema(maxProperties=8)] = empty(
        dict,
        "Labels of this flavor's nodes. Admitted pods get them as a node selector, and a pod whose own "
        "selector or affinity contradicts them cannot use the flavor.",
    )
    node_taints: Annotated[
        list[Taint],
        Schema(maxItems=8),
        ValidationRule(
            "self.all(a, self.exists_one(b, a.key == b.key && a.effect == b.effect))",
            "two taints have the same key and effect",
        ),
    ] = empty(list, "Taints of this flavor's nodes. Only pods that tolerate them can use the flavor.")
    tolerations: Annotated[list[_CoherentToleration], Schema(maxItems=8)] = empty(
        list, "Added to the pods that are admitted on this flavor."
    )
    topology_name: Name | None = optional(
        "The Topology that arranges this flavor's nodes. Cannot change once set."
    )


class ResourceFlavor(Object):
    """A variety of node, such as spot or one model of GPU, that ClusterQueues hold quota for."""

    kind: str = "ResourceFlavor"
    spec: Annotated[
        ResourceFlavorSpec,
        ValidationRule(
            "!has(self.topologyName) || has(self.nodeLabels) && size(self.nodeLabels) > 0",
            "a flavor with a topologyName needs at least one node label",
            field="nodeLabels",
        ),
        ValidationRule(
            "!has(oldSelf.topologyName)"
            " || has(self.topologyName) && self.topologyName == oldSelf.topologyName",
            "cannot be changed or removed once set",
            field="topologyName",
        ),
    ] = empty(ResourceFlavorSpec, "The nodes that this flavor stands for. Empty means any node.")


class TopologyLevel(Model):
    node_label: LabelKey = Field(
        description="The node label whose value names a node's domain at this level."
    )


class TopologySpec(Model):
    levels: Annotated[
        list[TopologyLevel],
        Schema(minItems=1, maxItems=16),
        ValidationRule(
            "self.all(a, self.exists_one(b, a.nodeLabel == b.nodeLabel))", "a node label is listed twice"
        ),
        ValidationRule(
            f"self.all(a, a.nodeLabel != '{HOSTNAME}' || a == self[size(self) - 1])",
            f"{HOSTNAME} can only be the last level",
        ),
        ValidationRule(
            f"self == oldSelf || [self, oldSelf].all(l, l[size(l) - 1].nodeLabel == '{HOSTNAME}')",
            f"can be changed only if the last level is {HOSTNAME} before and after",
        ),
    ] = Field(description="From the widest domain to the narrowest, such as block, rack, host.")


class Topology(Object):
    """How nodes nest into blocks and racks, so that a workload's pods can be placed close together."""

    kind: str = "Topology"
    spec: TopologySpec = Field(default_factory=lambda: TopologySpec(levels=[]), description="The hierarchy.")
