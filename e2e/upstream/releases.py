"""Kueue's and Sluice's Helm releases, with local processes in place of their pods."""

import base64
import json
from pathlib import Path

import yaml

from e2e.support import builders as make
from e2e.support.local_deployment import HTTPS, STOPS_WITH_PROCESS
from e2e.support.programs import folder_of
from e2e.support.waits import eventually
from sluice.api import keys
from sluice.kube.client import ApiError
from sluice.tools.sandbox.binaries import executable
from sluice.tools.sandbox.processes import LOOPBACK, free_ports

KUEUE_NAMESPACE = "kueue-system"
PATIENCE = 180  # seconds


class Kueue:
    """Its release. The process that stands for its pod has that pod's ConfigMap, Secret and ServiceAccount."""

    def __init__(self, plane, cluster, settings=None):
        self._settings = settings or {}  # These replace the chart's.
        self._plane, self._cluster, self.folder = plane, cluster, folder_of("kueue")
        self._certificates = plane.supervisor.directory / "kueue-certificates"
        self._certificates.mkdir()
        values = yaml.safe_load((self.folder / "chart/values.yaml").read_text())
        self.config = yaml.safe_load(values["managerConfig"]["controllerManagerConfigYaml"])

    def helm(self, *verb):
        argv = [executable("helm"), *verb, "kueue", f"--namespace={KUEUE_NAMESPACE}"]
        if verb != ("uninstall",):
            argv += [self.folder / "chart", "--create-namespace", "--values=-"]
        values = {"controllerManager": {"manager": {"podAnnotations": STOPS_WITH_PROCESS}}}
        self._cluster.run(argv, stdin=json.dumps(values))

    def _get(self, ref):
        return self._cluster.get(ref, namespace=KUEUE_NAMESPACE)

    def mount(self):
        for name, content in self._get("Secret/kueue-webhook-server-cert").get("data", {}).items():
            path, wanted = self._certificates / name, base64.b64decode(content)
            if not path.exists() or path.read_bytes() != wanted:
                path.write_bytes(wanted)

    def command(self):
        [text] = self._get("ConfigMap/kueue-manager-config")["data"].values()
        address = self._get("Service/kueue-webhook-service")["spec"]["clusterIP"]
        config, [health] = yaml.safe_load(text), free_ports(1)
        config["leaderElection"]["resourceNamespace"] = KUEUE_NAMESPACE
        config |= {
            "webhook": {"host": address, "port": HTTPS, "certDir": str(self._certificates)},
            "health": {"healthProbeBindAddress": f"{LOOPBACK}:{health}"},
            "metrics": {"bindAddress": "0"},
            "featureGates": {"VisibilityOnDemand": False},  # its server would write to /visibility
        }
        config |= self._settings
        account = "kueue-controller-manager"
        path = f"/api/v1/namespaces/{KUEUE_NAMESPACE}/serviceaccounts/{account}/token"
        token = self._cluster.api.request("POST", path, {"spec": {}})["status"]["token"]
        env = {"KUBECONFIG": str(self._plane.write_kubeconfig(account, token)), "NAMESPACE": KUEUE_NAMESPACE}
        file = self._plane.supervisor.write("kueue.yaml", json.dumps(config))
        return [self.folder / "kueue", f"--config={file}", "--zap-log-level=2"], env

    def await_webhooks(self):
        def gates():
            try:
                return self._cluster.create(make.pod("probe"), dry_run=True)["spec"]["schedulingGates"]
            except ApiError:
                return []

        eventually(lambda: {"name": keys.TOPOLOGY_GATE} in gates(), seconds=PATIENCE)


def sluice_command(release):
    """The Deployment's, listening on its Service's address and otherwise on loopback."""
    argv, env = release.command("Deployment/sluice")
    file = Path(next(arg for arg in argv if arg.startswith("--config=")).removeprefix("--config="))
    health, metrics = free_ports(2)
    addresses = {
        "webhook": {"host": release.get("Service/sluice-webhook")["spec"]["clusterIP"]},
        "health": {"healthProbeBindAddress": f"{LOOPBACK}:{health}"},
        "metrics": {"bindAddress": f"{LOOPBACK}:{metrics}"},
    }
    file.write_text(json.dumps(yaml.safe_load(file.read_text()) | addresses))
    ports = [f"--health-port={health}", f"--metrics-port={metrics}", f"--webhook-port={HTTPS}"]
    return [*argv, *ports, "--verbose"], env
