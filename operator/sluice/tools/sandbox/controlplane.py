"""A real Kubernetes control plane that only this user can reach."""

import base64
import json
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from sluice.api import keys
from sluice.api.base import Obj
from sluice.errors import UserError
from sluice.kube import certificates
from sluice.tools.sandbox import processes
from sluice.tools.sandbox.binaries import executable
from sluice.tools.sandbox.processes import LOOPBACK, Child, Supervisor, answers, local_environment
from sluice.translate.records import is_condition_true

NAMESPACE = keys.USUAL_NAMESPACE

# etcd has no passwords, so it listens on sockets in the private directory where every child runs.
_ETCD, _ETCD_PEER = "unix://etcd:2379", "unix://etcd:2380"
_FRONT_PROXY = "front-proxy-client"

# The node lifecycle controller is left out: simulated nodes send no heartbeats, so it would evict their pods.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "deployment",
    "disruption",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "replicaset",
    "resourceclaim",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "ttl-after-finished",
)


class ControlPlane:
    """Runs etcd, kube-apiserver, kube-scheduler, kube-controller-manager and the stand-in kubelet."""

    def __init__(self, supervisor: Supervisor, apiserver_flags: Mapping[str, object] | None = None) -> None:
        self.supervisor = supervisor
        self._apiserver_flags = apiserver_flags or {}
        [self._port] = processes.free_ports(1)
        self.url = f"https://{LOOPBACK}:{self._port}"
        serving = certificates.issue([LOOPBACK])
        self._authority = supervisor.write("ca.crt", serving.authority)
        supervisor.write("tls.crt", serving.certificate)
        supervisor.write("tls.key", serving.key)
        supervisor.write("accounts.key", certificates.issue([LOOPBACK]).key)
        # The API server shows this certificate to aggregated APIs, and thereby vouches for their callers.
        front_proxy = certificates.issue([LOOPBACK], client_name=_FRONT_PROXY)
        supervisor.write("front-proxy-ca.crt", front_proxy.authority)
        self.front_proxy = supervisor.write("front-proxy.pem", front_proxy.certificate + front_proxy.key)
        tokens = {user: secrets.token_urlsafe(32) for user in ("admin", "sluice", "control-plane")}
        # As in a real cluster, Sluice trusts this name to create pods on behalf of others.
        names = {"control-plane": "system:kube-controller-manager"}
        rows = [f"{token},{names.get(user, user)},{user},system:masters\n" for user, token in tokens.items()]
        supervisor.write("tokens.csv", "".join(rows))
        self.kubeconfig, self.operator_kubeconfig, self._own_kubeconfig = (
            self.write_kubeconfig(user, token) for user, token in tokens.items()
        )

    def write_kubeconfig(self, user: str, token: str) -> Path:
        authority = base64.b64encode(self._authority.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        name = "sluice-sandbox"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        }
        return self.supervisor.write(f"{user}.kubeconfig", json.dumps(config))

    def start(self, crds: Sequence[Obj]) -> None:
        self.start_etcd()
        self.start_apiserver()
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        # CRDs come before the controllers, since the garbage collector looks for new kinds only every 30 s.
        if crds:
            self.kubectl("apply", "--server-side", "--validate=false", "-f", "-", stdin=_as_list(crds))
            self.supervisor.wait_for(self.supervisor.children["kube-apiserver"], self._crds_established)
        self._start_component("kube-scheduler")
        controllers = ",".join(f"{name}-controller" for name in _CONTROLLERS)
        manager = self._start_component(
            "kube-controller-manager", f"--controllers={controllers}", "--feature-gates=WatchListClient=false"
        )
        kubelet = processes.python("sluice.tools.sandbox.kubelet")
        self.supervisor.start("kubelet", kubelet, {"KUBECONFIG": str(self._own_kubeconfig)})
        # Pods are refused until their namespace has this ServiceAccount.
        get_default = ("get", "serviceaccount", "default", "--ignore-not-found")
        self.supervisor.wait_for(manager, lambda: bool(self.kubectl(*get_default)))

    def start_etcd(self) -> None:
        flags = {
            "data-dir": "etcd-data",
            "listen-client-urls": _ETCD,
            "advertise-client-urls": _ETCD,
            "listen-peer-urls": _ETCD_PEER,
            "initial-advertise-peer-urls": _ETCD_PEER,
            "initial-cluster": f"default={_ETCD_PEER}",
            "unsafe-no-fsync": "true",
        }
        etcd = self.supervisor.start("etcd", [executable("etcd"), *(f"--{k}={v}" for k, v in flags.items())])
        self.supervisor.wait_for(etcd, (self.supervisor.directory / _ETCD.removeprefix("unix://")).exists)

    def start_apiserver(self) -> None:
        flags = {
            "etcd-servers": _ETCD,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",  # an Endpoints object cannot hold a loopback address
            "service-cluster-ip-range": "127.96.0.0/16",  # calls to Services never leave the machine
            "tls-cert-file": "tls.crt",
            "tls-private-key-file": "tls.key",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": self.url,
            "requestheader-client-ca-file": "front-proxy-ca.crt",
            "requestheader-allowed-names": _FRONT_PROXY,
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            "proxy-client-cert-file": self.front_proxy.name,
            "proxy-client-key-file": self.front_proxy.name,
            "allow-privileged": "true",
            "feature-gates": "WatchList=false",  # with etcd 3.4, it fails every watch that names no version
            "disable-admission-plugins": "TaintNodesByCondition",  # nothing would lift its not-ready taint
            **self._apiserver_flags,
        }
        argv = [str(executable("kube-apiserver")), *(f"--{k}={v}" for k, v in flags.items())]
        server = self.supervisor.start("kube-apiserver", argv)
        self.supervisor.wait_for(server, lambda: answers(f"{self.url}/readyz", self._authority))

    def create(self, *objects: Obj) -> None:
        if objects:
            self.kubectl("create", "--validate=false", "-f", "-", stdin=_as_list(objects))

    def kubectl(self, *args: str, stdin: str = "") -> str:
        cache = self.supervisor.directory / "kubectl-cache"
        argv = [str(executable("kubectl")), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={cache}", *args]
        done = subprocess.run(argv, input=stdin, text=True, capture_output=True, env=local_environment())
        if done.returncode:
            self.supervisor.check()
            raise UserError(f"kubectl {args[0]} failed: {done.stderr.strip()}")
        return done.stdout

    def _start_component(self, name: str, *flags: str) -> Child:
        common = [f"--kubeconfig={self._own_kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        limits = ["--kube-api-qps=500", "--kube-api-burst=1000"]
        return self.supervisor.start(name, [executable(name), *common, *limits, *flags])

    def _crds_established(self) -> bool:
        found = json.loads(self.kubectl("get", "customresourcedefinitions", "-o", "json"))["items"]
        return all(is_condition_true(crd, "Established") for crd in found)


def _as_list(objects: Sequence[Obj]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
