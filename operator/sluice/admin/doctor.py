"""Checks an installation. It writes nothing."""

import base64
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from cryptography import x509

from sluice.admin import survey
from sluice.admin.survey import SLUICE, everything, listed, name_of
from sluice.admin.unsupported import has_condition
from sluice.api import conditions, crds, keys, policies
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.resources import KUEUE_GROUP
from sluice.facts.records import is_gated
from sluice.integrations.kinds import pod_record
from sluice.kube.client import ApiError, Client
from sluice.kube.reviews import Reviews, action

_EXPIRY_NOTICE = timedelta(days=30)
_REINSTALL = "run `helm upgrade` on Sluice's release, or apply deploy/manifests/ again"
_RESTART = "see the operator's log, and restart it: kubectl -n {} rollout restart deployment/sluice"
_OTHER_QUEUERS = {"yunikorn-admission-controller-mutations": "YuniKorn"}
_NEEDS = (
    *(
        (verb, resource, "")
        for resource in (kinds.PODS, kinds.JOBS, kinds.WORKLOADS)
        for verb in ("list", "watch", "patch", "delete")
    ),
    *(("watch", resource, "") for resource in (kinds.NODES, kinds.NAMESPACES, kinds.FLAVORS, kinds.COHORTS)),
    *(("watch", resource, "") for resource in (kinds.CLUSTER_QUEUES, kinds.LOCAL_QUEUES)),
    *(("patch", r, "status") for r in (kinds.PODS, kinds.JOBS, kinds.WORKLOADS, kinds.CLUSTER_QUEUES)),
    ("create", kinds.WORKLOADS, ""),
    ("create", kinds.EVENTS, ""),
)


class Finding(NamedTuple):
    level: Literal["error", "warning"]
    problem: str
    fix: str


class Doctor:
    def __init__(self, client: Client, namespace: str | None, patience: float) -> None:
        """`patience` is the seconds after which an object that has not moved counts as stuck."""
        self._client, self._given, self._patience = client, namespace, patience
        self._namespace = ""
        self._address: Obj | None = None
        self._deployment: Obj | None = None

    async def examine(self) -> dict[str, list[Finding]]:
        """By check."""
        self._address = await survey.sluice_address(self._client)
        service = (self._address or {}).get("service") or {}
        self._namespace = self._given or service.get("namespace") or "sluice-system"
        self._deployment = await self._client.get(kinds.DEPLOYMENTS, self._namespace, SLUICE)
        checks: dict[str, Callable[[], AsyncIterator[Finding]]] = {
            "CRDs": self._crds,
            "operator": self._operator,
            "webhooks": self._webhooks,
            "policies": self._policies,
            "certificates": self._certificates,
            "permissions": self._permissions,
            "rival controllers": self._rivals,
            "queues": self._queues,
            "stuck objects": self._stuck,
        }
        results: dict[str, list[Finding]] = {name: [] for name in checks}
        for name, check in checks.items():
            try:
                async for finding in check():
                    results[name].append(finding)
            except ApiError as error:
                fix = (
                    "run this as a cluster administrator"
                    if error.status == 403
                    else "mend the other findings first"
                )
                results[name].append(Finding("error", f"cannot be checked: {error}", fix))
        return results

    async def _crds(self) -> AsyncIterator[Finding]:
        missing, outdated, astray = [], [], []
        for wanted in crds.definitions():
            crd, version = (
                await self._client.get(kinds.CRDS, "", name_of(wanted)),
                wanted["spec"]["versions"][0],
            )
            if crd is None or not has_condition(crd, "Established"):
                missing.append(wanted)
            elif not any(v["name"] == version["name"] and v["served"] for v in crd["spec"]["versions"]):
                outdated.append(wanted)
            elif name_of(crd) in crds.CONVERTED and self._address:
                target = crd["spec"].get("conversion", {}).get("webhook", {}).get("clientConfig")
                astray += [crd] if target != self._address else []
        apply = "kubectl apply --server-side --force-conflicts -f crds/"
        for found, problem in ((missing, "missing"), (outdated, "too old")):
            if found:
                essential = any(crd["spec"]["group"] == KUEUE_GROUP for crd in found)
                yield Finding("error" if essential else "warning", f"{problem}: {listed(found)}", apply)
        if astray:
            problem = f"not converted by Sluice: {listed(astray)}"
            yield Finding("error", problem, "run `sluice migrate` if Kueue was here, or else restart Sluice")

    async def _operator(self) -> AsyncIterator[Finding]:
        restart = _RESTART.format(self._namespace)
        if self._deployment is None:
            if not (self._address and self._address.get("url")):  # at a URL it runs outside the cluster
                problem = f"there is no Deployment {self._namespace}/{SLUICE}"
                yield Finding("error", problem, "install the chart, or give --namespace")
            return
        wanted, ready = (
            self._deployment["spec"]["replicas"],
            self._deployment["status"].get("readyReplicas", 0),
        )
        if not wanted:
            yield Finding("error", "it is scaled to zero", "set the chart's `replicas` to 2")
        elif ready < wanted:
            yield Finding("warning" if ready else "error", f"{ready} of {wanted} replicas are ready", restart)
        lease = await self._client.get(kinds.LEASES, self._namespace, SLUICE)
        if not (lease and survey.held(lease)):
            yield Finding("error", "no replica holds the Lease, so nothing is admitted", restart)

    async def _webhooks(self) -> AsyncIterator[Finding]:
        restart = _RESTART.format(self._namespace)
        for resource in survey.WEBHOOKS:
            configuration = await self._client.get(resource, "", SLUICE)
            if not (configuration and configuration.get("webhooks")):
                problem = f"the {resource.kind} {SLUICE} is {'empty' if configuration else 'missing'}"
                yield Finding(
                    "error",
                    f"{problem}, so queued work is not held",
                    restart if configuration else _REINSTALL,
                )
        if self._address is None:
            return
        # The probe's labels select the webhooks in any namespace, and a dry run stores nothing.
        hooks = (await self._client.get(kinds.MUTATING_WEBHOOKS, "", SLUICE) or {}).get("webhooks", ())
        labels: Obj = next(
            (h["objectSelector"]["matchLabels"] for h in hooks if h["name"].startswith("probe.")), {}
        )
        pod_set = {"name": keys.MAIN, "count": 1, "template": {"spec": {"containers": [{"name": "probe"}]}}}
        metadata = {"namespace": "default", "generateName": "sluice-doctor-", "labels": labels}
        try:
            await self._client.create(
                kinds.WORKLOADS, {"metadata": metadata, "spec": {"podSets": [pod_set]}}, dry_run=True
            )
        except ApiError as error:
            if error.status == 403:
                raise
            if error.status != 422:  # the probe's answer is a refusal
                fix = f"let the API server reach the webhook port (firewall, NetworkPolicy); or {restart}"
                yield Finding("error", f"they do not answer, so queued work is refused: {error}", fix)

    async def _policies(self) -> AsyncIterator[Finding]:
        present = {
            (kind, name_of(obj))
            for kind, r in policies.KINDS.items()
            for obj in await everything(self._client, r)
        }
        missing = {name_of(m): m for m in policies.manifests() if (m["kind"], name_of(m)) not in present}
        if missing:
            problem = f"missing, so users may get past their quota: {listed(list(missing.values()))}"
            yield Finding("error", problem, _REINSTALL)

    async def _certificates(self) -> AsyncIterator[Finding]:
        if self._address is None:
            return
        fix = f"empty the Secret {self._namespace}/{survey.CERTIFICATE} and restart Sluice, which issues a new one"
        try:
            bundle = x509.load_pem_x509_certificates(base64.b64decode(self._address.get("caBundle", "")))
        except ValueError:
            yield Finding("error", "the webhooks' caBundle holds no certificate", fix)
            return
        expiry, now = max(authority.not_valid_after_utc for authority in bundle), datetime.now(UTC)
        if expiry < now + _EXPIRY_NOTICE:
            problem = f"the webhooks' certificate is valid until {expiry:%Y-%m-%d}"
            yield Finding("error" if expiry < now else "warning", problem, fix)

    async def _permissions(self) -> AsyncIterator[Finding]:
        if self._deployment is None:
            return
        account = self._deployment["spec"]["template"]["spec"].get("serviceAccountName", "default")
        groups = [
            "system:authenticated",
            "system:serviceaccounts",
            f"system:serviceaccounts:{self._namespace}",
        ]
        user = {"username": f"system:serviceaccount:{self._namespace}:{account}", "groups": groups}
        needs = [action(*need) for need in _NEEDS]
        needs += [action("patch", resource, name=SLUICE) for resource in survey.WEBHOOKS]
        needs.append(action("update", kinds.LEASES, namespace=self._namespace, name=SLUICE))
        reviews = Reviews(self._client)
        lacking = [need["resourceAttributes"] for need in needs if not await reviews.allows(user, need)]
        if lacking:
            words = ", ".join(f"{n['verb']} {n['resource']}/{n['subresource']}".rstrip("/") for n in lacking)
            yield Finding("error", f"the ServiceAccount {account} may not {words}", _REINSTALL)

    async def _rivals(self) -> AsyncIterator[Finding]:
        kueue, migrate = await survey.find_kueue(self._client), "run `sluice migrate`"
        running = [d for d in kueue.deployments if d["spec"].get("replicas", 1)]
        if found := running or [lease for lease in kueue.leases if survey.held(lease)]:
            yield Finding("error", f"Kueue is running ({listed(found)}), so Sluice does not decide", migrate)
            return
        if kueue.webhooks:
            names = listed([obj for _, obj in kueue.webhooks])
            yield Finding(
                "error", f"Kueue is stopped, but its webhooks refuse pods and Jobs: {names}", migrate
            )
        if kueue.api_services:
            problem = f"Kueue is stopped, but its APIServices block namespace deletion: {listed(kueue.api_services)}"
            yield Finding("error", problem, migrate)
        for name, product in _OTHER_QUEUERS.items():
            if await self._client.get(kinds.MUTATING_WEBHOOKS, "", name):
                problem = f"{product}'s webhook {name} hands pods to another scheduler"
                yield Finding(
                    "warning", problem, f"uninstall {product}, or keep it out of Sluice's namespaces"
                )

    async def _queues(self) -> AsyncIterator[Finding]:
        for resource in (kinds.CLUSTER_QUEUES, kinds.LOCAL_QUEUES):
            inactive: dict[str, list[Obj]] = defaultdict(list)
            for queue in await everything(self._client, resource):
                for condition in queue.get("status", {}).get("conditions") or ():
                    if condition["type"] == "Active" and condition["status"] != "True":
                        inactive[condition["message"]].append(queue)
            for cause, queues in inactive.items():
                fix = "create or mend what is named there, or set a stopped queue's spec.stopPolicy to None"
                yield Finding("warning", f"{resource.kind} {listed(queues)} admits nothing: {cause}", fix)

    def _overdue(self, obj: Obj, since: str) -> bool:
        moment = obj["metadata"].get(since)
        return moment is not None and conditions.seconds(moment) + self._patience <= time.time()

    async def _stuck(self) -> AsyncIterator[Finding]:
        workloads = await everything(self._client, kinds.WORKLOADS)
        pods = await everything(self._client, kinds.PODS, labelSelector=keys.MANAGED)
        names = {name_of(workload) for workload in workloads}
        owners = {o["uid"] for workload in workloads for o in workload["metadata"].get("ownerReferences", ())}
        jobs = await everything(self._client, kinds.JOBS, labelSelector=keys.QUEUE)
        waiting = [job for job in jobs if job["spec"].get("suspend")] + [
            pod
            for pod in pods
            if is_gated(pod["spec"])
            and f"{pod['metadata']['namespace']}/{pod_record(pod, gangs=True).workload}" not in names
        ]
        lost = [
            o for o in waiting if o["metadata"]["uid"] not in owners and self._overdue(o, "creationTimestamp")
        ]
        if lost:
            fix = "`kubectl describe` gives the cause, such as a missing member; without an operator, `sluice release`"
            yield Finding("warning", f"held, but in no queue: {listed(lost)}", fix)
        misfits = [w for w in workloads if _misconfigured(w) and self._overdue(w, "creationTimestamp")]
        if misfits:
            fix = "the condition QuotaReserved of each names what is missing, such as its LocalQueue"
            yield Finding("warning", f"Workloads that cannot be admitted as they are: {listed(misfits)}", fix)
        shared = [
            obj for r in (kinds.CLUSTER_QUEUES, kinds.FLAVORS) for obj in await everything(self._client, r)
        ]
        dying = [
            obj
            for obj in (*pods, *workloads, *shared)
            if {keys.MANAGED, keys.IN_USE} & {*obj["metadata"].get("finalizers", ())}
            and self._overdue(obj, "deletionTimestamp")
        ]
        if dying:
            fix = "end the work that uses them, or delete a group's Workload; without an operator, `sluice release`"
            yield Finding("warning", f"deleted, but held by Sluice's finalizer: {listed(dying)}", fix)


def _misconfigured(workload: Obj) -> bool:
    found = workload.get("status", {}).get("conditions") or ()
    return any((c["type"], c["reason"]) == (conditions.QUOTA_RESERVED, "Misconfigured") for c in found)
