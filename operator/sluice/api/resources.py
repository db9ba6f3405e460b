"""The kinds that Sluice talks about, and where the API server keeps them."""

from dataclasses import dataclass
from urllib.parse import quote

KUEUE_GROUP = "kueue.x-k8s.io"
# Kubernetes' own groups among the kinds below. The suffix alone does not do, since Spark's operator has it too.
_KUBERNETES_GROUPS = tuple(
    f"{name}.k8s.io"
    for name in (
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "authentication",
        "coordination",
        "node",
        "resource",
        "scheduling",
        "storage",
    )
)


@dataclass(frozen=True, slots=True, eq=False)
class Resource:
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def type_meta(self) -> dict[str, str]:
        return {"apiVersion": self.api_version, "kind": self.kind}

    def owner_reference(self, name: str, uid: str, **flags: bool) -> dict[str, object]:
        return {**self.type_meta, "name": name, "uid": uid, **flags}

    @property
    def foreign(self) -> bool:
        """Whether its CRD is another project's, and may come and go with that project."""
        return "." in self.group and self.group not in (KUEUE_GROUP, "sluice.dev", *_KUBERNETES_GROUPS)

    @property
    def optional(self) -> bool:
        """Whether Sluice runs without its CRD, which may be installed or deleted at any time."""
        own = self.group == "sluice.dev" and self.kind != "BatchApplication"
        return self.foreign or own or self in (MULTIKUEUE_CLUSTERS, MULTIKUEUE_CONFIGS)

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.version}"

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """Without a namespace, the path covers all of them."""
        parts = ["namespaces", namespace] if namespace and self.namespaced else []
        parts += [self.plural, name, subresource]
        return "/".join([self.root, *(quote(part, safe="") for part in parts if part)])


def is_path_segment(name: str) -> bool:
    """Whether a name is safe in a URL path. Any other would lead somewhere else, quoted or not."""
    return name not in ("", ".", "..") and "/" not in name


def _kueue(kind: str, plural: str, *, namespaced: bool = False) -> Resource:
    return Resource(KUEUE_GROUP, "v1beta2", kind, plural, namespaced)


FLAVORS = _kueue("ResourceFlavor", "resourceflavors")
CLUSTER_QUEUES = _kueue("ClusterQueue", "clusterqueues")
LOCAL_QUEUES = _kueue("LocalQueue", "localqueues", namespaced=True)
WORKLOADS = _kueue("Workload", "workloads", namespaced=True)
COHORTS = _kueue("Cohort", "cohorts")
WORKLOAD_PRIORITY_CLASSES = _kueue("WorkloadPriorityClass", "workloadpriorityclasses")
ADMISSION_CHECKS = _kueue("AdmissionCheck", "admissionchecks")
PROVISIONING_CONFIGS = _kueue("ProvisioningRequestConfig", "provisioningrequestconfigs")
MULTIKUEUE_CLUSTERS = _kueue("MultiKueueCluster", "multikueueclusters")
MULTIKUEUE_CONFIGS = _kueue("MultiKueueConfig", "multikueueconfigs")
TOPOLOGIES = _kueue("Topology", "topologies")
POD_GROUPS = Resource("scheduling.x-k8s.io", "v1alpha1", "PodGroup", "podgroups")
PROVISIONING_REQUESTS = Resource("autoscaling.x-k8s.io", "v1", "ProvisioningRequest", "provisioningrequests")
BATCH_APPLICATIONS = Resource("sluice.dev", "v1alpha1", "BatchApplication", "batchapplications")
USAGE_TOTALS = Resource("sluice.dev", "v1alpha1", "UsageTotal", "usagetotals", False)
BUDGETS = Resource("sluice.dev", "v1alpha1", "Budget", "budgets", False)
NODE_RESERVATIONS = Resource("sluice.dev", "v1alpha1", "NodeReservation", "nodereservations", False)

PODS = Resource("", "v1", "Pod", "pods")
POD_TEMPLATES = Resource("", "v1", "PodTemplate", "podtemplates")
RESOURCE_QUOTAS = Resource("", "v1", "ResourceQuota", "resourcequotas")
NODES = Resource("", "v1", "Node", "nodes", False)
NAMESPACES = Resource("", "v1", "Namespace", "namespaces", False)
LIMIT_RANGES = Resource("", "v1", "LimitRange", "limitranges")
EVENTS = Resource("", "v1", "Event", "events")
SECRETS = Resource("", "v1", "Secret", "secrets")
CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps")
REPLICATION_CONTROLLERS = Resource("", "v1", "ReplicationController", "replicationcontrollers")
CRON_JOBS = Resource("batch", "v1", "CronJob", "cronjobs")
DAEMON_SETS = Resource("apps", "v1", "DaemonSet", "daemonsets")
JOBS = Resource("batch", "v1", "Job", "jobs")
DEPLOYMENTS = Resource("apps", "v1", "Deployment", "deployments")
REPLICA_SETS = Resource("apps", "v1", "ReplicaSet", "replicasets")
STATEFUL_SETS = Resource("apps", "v1", "StatefulSet", "statefulsets")
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses", False)
RUNTIME_CLASSES = Resource("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses", False)
VOLUME_CLAIMS = Resource("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("", "v1", "PersistentVolume", "persistentvolumes", False)
STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "StorageClass", "storageclasses", False)
CSI_NODES = Resource("storage.k8s.io", "v1", "CSINode", "csinodes", False)
DISRUPTION_BUDGETS = Resource("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets")
DEVICE_CLASSES = Resource("resource.k8s.io", "v1", "DeviceClass", "deviceclasses", False)
RESOURCE_SLICES = Resource("resource.k8s.io", "v1", "ResourceSlice", "resourceslices", False)
DEVICE_TAINT_RULES = Resource("resource.k8s.io", "v1", "DeviceTaintRule", "devicetaintrules", False)
RESOURCE_CLAIMS = Resource("resource.k8s.io", "v1", "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATES = Resource("resource.k8s.io", "v1", "ResourceClaimTemplate", "resourceclaimtemplates")
SERVICE_ACCOUNTS = Resource("", "v1", "ServiceAccount", "serviceaccounts")
LEASES = Resource("coordination.k8s.io", "v1", "Lease", "leases")
CRDS = Resource("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", False)
SERVICES = Resource("", "v1", "Service", "services")
API_SERVICES = Resource("apiregistration.k8s.io", "v1", "APIService", "apiservices", False)
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io", "v1", "ClusterRole", "clusterroles", False)
SELF_REVIEWS = Resource("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews", False)

# Kubernetes' own kinds that make pods, and where each has its template.
POD_TEMPLATE_PATHS = {
    resource: "spec.jobTemplate.spec.template" if resource is CRON_JOBS else "spec.template"
    for resource in (
        JOBS,
        DEPLOYMENTS,
        REPLICA_SETS,
        STATEFUL_SETS,
        DAEMON_SETS,
        CRON_JOBS,
        REPLICATION_CONTROLLERS,
    )
}


def _admission(kind: str, plural: str) -> Resource:
    return Resource("admissionregistration.k8s.io", "v1", kind, plural, False)


MUTATING_WEBHOOKS = _admission("MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING_WEBHOOKS = _admission("ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
POLICIES = _admission("ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDINGS = _admission("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
