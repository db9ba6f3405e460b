"""Seeded nodes, volumes, devices and pods, over every constraint that the node model judges."""

from e2e.support.builders import container, manifest, node, pod

DRA = "resource.k8s.io/v1"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODES = [f"n{index}" for index in range(7)]
APPS = ["red", "green", "blue"]
ZONES = ["a", "b", "c"]
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
TAINTS = [
    {"key": "team", "value": "x", "effect": "NoSchedule"},
    {"key": "team", "value": "y", "effect": "NoExecute"},
    {"key": "soft", "effect": "PreferNoSchedule"},
]
TOLERATIONS = [
    {"key": "team", "operator": "Exists"},
    {"key": "team", "value": "x"},
    {"key": "team", "value": "y", "effect": "NoSchedule"},
    {"operator": "Exists"},
    {**CORDON, "operator": "Exists"},
]


def expression(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def terms(*expressions):
    return {"nodeSelectorTerms": [{"matchExpressions": [each]} for each in expressions]}


def random_node(dice, name):
    labels = {"generation": str(dice.randint(1, 4))}
    if dice.random() < 0.85:
        labels[ZONE] = dice.choice(ZONES)
    taints = [dice.choice(TAINTS)] if dice.random() < 0.3 else []
    capacity = {"cpu": dice.choice([2, 4, 8]), "memory": "4Gi", "gpu": dice.choice([0, 2, 4])}
    built = node(name, labels=labels, taints=taints, pods=dice.choice([3, 8, 20]), **capacity)
    if dice.random() < 0.12:
        built["spec"] = {"unschedulable": True, "taints": [*taints, CORDON]}
    return built


def volumes(dice, namespace):
    for name, mode in (
        ("zonal", "ReadWriteMany"),
        ("labelled", "ReadWriteMany"),
        ("solo", "ReadWriteOncePod"),
    ):
        volume, zone = f"{namespace}-{name}", dice.choice(ZONES)
        common = {"accessModes": [mode], "storageClassName": ""}
        spec = {
            **common,
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": "example.com", "volumeHandle": volume},
        }
        if name == "zonal":
            spec["nodeAffinity"] = {"required": terms(expression(ZONE, "In", zone))}
        labels = {ZONE: zone} if name == "labelled" else None
        yield manifest("v1", "PersistentVolume", volume, labels=labels, spec=spec)
        yield manifest(
            "v1",
            "PersistentVolumeClaim",
            name,
            namespace=namespace,
            annotations={"pv.kubernetes.io/bind-completed": "yes"},
            spec={**common, "volumeName": volume, "resources": {"requests": {"storage": "1Gi"}}},
        )


def attach_limits(dice):
    for name in dice.sample(NODES, 4):
        driver = {"name": "example.com", "nodeID": name, "allocatable": {"count": dice.randint(0, 1)}}
        yield manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]})


def _selectors(text):
    return [{"cel": {"expression": text}}]


def _slice(dice, name, pool, count, generation=1, slices=1, **where):
    devices = [
        {
            "name": f"{name}-{index}",
            "attributes": {
                "model": {"string": dice.choice(["big", "small"])},
                "api": {"version": f"1.{index}.0"},
            },
            "capacity": {"memory": {"value": dice.choice(["16Gi", "80Gi"])}},
        }
        for index in range(count)
    ]
    pool = {"name": pool, "generation": generation, "resourceSliceCount": slices}
    return manifest(
        DRA,
        "ResourceSlice",
        name,
        spec={"driver": "x.example.com", "pool": pool, "devices": devices, **where},
    )


def device_pools(dice):
    yield manifest(
        DRA, "DeviceClass", "x", spec={"selectors": _selectors('device.driver == "x.example.com"')}
    )
    for name in NODES:
        yield _slice(dice, name, name, dice.randint(0, 4), generation=2, nodeName=name)
        if dice.random() < 0.3:
            yield _slice(dice, f"{name}-old", name, 3, nodeName=name)
    yield _slice(dice, "fabric", "fabric", 2, nodeSelector=terms(expression(ZONE, "In", dice.choice(ZONES))))


def _exactly(selector=None, **fields):
    return {"deviceClassName": "x", **({"selectors": _selectors(selector)} if selector else {}), **fields}


_BIG = 'device.attributes["x.example.com"].model == "big"'
_ROOMY = 'device.capacity["x.example.com"].memory.compareTo(quantity("40Gi")) >= 0'
_RECENT = 'cel.bind(x, device.attributes["x.example.com"], x.api.isGreaterThan(semver("1.0.0")))'
REQUESTS = {
    "one": [{"name": "a", "exactly": _exactly()}],
    "two": [{"name": "a", "exactly": _exactly(count=2)}],
    "roomy": [{"name": "a", "exactly": _exactly(_ROOMY)}],
    "all": [{"name": "a", "exactly": _exactly(_RECENT, allocationMode="All")}],
    "pair": [{"name": "a", "exactly": _exactly()}, {"name": "b", "exactly": _exactly(_BIG)}],
    "either": [
        {"name": "a", "firstAvailable": [_exactly(_BIG, name="big", count=2), _exactly(_ROOMY, name="any")]}
    ],
}
SHARED_CLAIMS = ["shared-0", "shared-1"]


def claims(namespace):
    for name, requests in REQUESTS.items():
        spec = {"spec": {"devices": {"requests": requests}}}
        yield manifest(DRA, "ResourceClaimTemplate", name, namespace=namespace, spec=spec)
    for name in SHARED_CLAIMS:
        spec = {"devices": {"requests": REQUESTS["one"]}}
        yield manifest(DRA, "ResourceClaim", name, namespace=namespace, spec=spec)


def _containers(dice):
    def random_container(name):
        wanted = {
            "cpu": dice.choice(["100m", "500m", "1", "3"]),
            "memory": dice.choice(["0", "100Mi", "1500Mi"]),
        }
        built = container(name, **wanted, **({"gpu": dice.randint(1, 2)} if dice.random() < 0.15 else {}))
        if dice.random() < 0.25:
            address = {"hostIP": dice.choice(["", "127.0.0.1", "127.0.0.2"])}
            built["ports"] = [{"containerPort": 80, "hostPort": ports.pop(), "protocol": "TCP", **address}]
        return built

    ports = dice.sample([8080, 8081], 2)
    spec = {"containers": [random_container("main")]}
    if dice.random() < 0.25:
        spec["initContainers"] = [random_container("init") | dice.choice([{}, {"restartPolicy": "Always"}])]
    return spec


def _pod_selector(dice):
    chosen = dice.choice(
        [{"matchLabels": {"app": dice.choice(APPS)}}] * 3
        + [{"matchExpressions": [expression("app", "NotIn", dice.choice(APPS))]}, {}]
    )
    return {"topologyKey": dice.choice([HOST, ZONE]), "labelSelector": chosen} | (
        {"matchLabelKeys": ["tier"]} if dice.random() < 0.2 else {}
    )


def _pod_term(dice, namespaces):
    elsewhere = [
        {"namespaces": [dice.choice(namespaces)]},
        {"namespaceSelector": {}},
        {"namespaceSelector": {"matchLabels": {"side": "other"}}},
    ]
    return _pod_selector(dice) | (dice.choice(elsewhere) if dice.random() < 0.4 else {})


def _spread(dice):
    return _pod_selector(dice) | {
        "maxSkew": dice.choice([1, 1, 2]),
        "minDomains": dice.choice([1, 1, 4]),
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeAffinityPolicy": dice.choice(["Honor", "Ignore"]),
        "nodeTaintsPolicy": dice.choice(["Honor", "Ignore"]),
    }


def _node_affinity(dice):
    choices = [
        terms(expression("generation", dice.choice(["Gt", "Lt"]), "2"), expression(ZONE, "DoesNotExist")),
        terms(expression(ZONE, "NotIn", dice.choice(ZONES))),
        {"nodeSelectorTerms": [{"matchFields": [expression("metadata.name", "NotIn", dice.choice(NODES))]}]},
    ]
    return {REQUIRED: dice.choice(choices)}


def random_pod(dice, name, namespaces):
    """Only the first namespace has volumes and claims."""
    namespace = dice.choice([namespaces[0], *namespaces])
    spec, affinity = _containers(dice), {}
    if dice.random() < 0.4:
        spec["tolerations"] = [dice.choice(TOLERATIONS)]
    if dice.random() < 0.1:
        spec["nodeSelector"] = {ZONE: dice.choice(ZONES)}
    if dice.random() < 0.2:
        affinity["nodeAffinity"] = _node_affinity(dice)
    for kind in ("podAffinity", "podAntiAffinity"):
        if dice.random() < 0.18:
            affinity[kind] = {REQUIRED: [_pod_term(dice, namespaces) for _ in range(dice.choice([1, 1, 2]))]}
    if dice.random() < 0.3:
        spreads = {each["topologyKey"]: each for each in (_spread(dice) for _ in range(dice.randint(1, 2)))}
        spec["topologySpreadConstraints"] = list(spreads.values())
    if namespace == namespaces[0] and dice.random() < 0.2:
        source = {"claimName": dice.choice(["zonal", "labelled", "solo"])}
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": source}]
    if namespace == namespaces[0] and dice.random() < 0.3:
        sources = [{"resourceClaimTemplateName": each} for each in REQUESTS]
        sources += [{"resourceClaimName": each} for each in SHARED_CLAIMS]
        spec["resourceClaims"] = [{"name": "x", **dice.choice(sources)}]
    labels = {"app": dice.choice(APPS), "tier": dice.choice("12")}
    return pod(name, queue=None, namespace=namespace, labels=labels, spec=spec | {"affinity": affinity})
