"""Other projects' programs, taken from the folder that SLUICE_E2E_PROGRAMS names.

e2e/README.md gives the folder's layout.
"""

import base64
import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
import yaml

from e2e.support.builders import manifest
from e2e.support.cluster import is_true
from e2e.support.tenant import RBAC
from sluice.kube import certificates
from sluice.tools.sandbox.processes import LOOPBACK, answers, free_ports

VARIABLE = "SLUICE_E2E_PROGRAMS"


def folder_of(name, program=None):
    """Skips the test unless the program is there. It has its folder's name unless another is given."""
    __tracebackhide__ = True
    if not (root := os.environ.get(VARIABLE)):
        pytest.skip(f"{VARIABLE} names no folder of programs")
    folder = Path(root).absolute() / name
    if not (path := folder / (program or name)).is_file():
        pytest.skip(f"{path} is missing")
    return folder


class Program(contextlib.ExitStack):
    """One program beside a control plane. Leaving the `with` block undoes each step, the last first.

    It has a namespace of its own name, and free loopback ports for its probes and its webhooks.
    """

    def __init__(self, plane, name):
        super().__init__()
        self.folder = folder_of(name)
        self.name = name
        self.plane = plane
        self.kubeconfig = plane.kubeconfig
        self.health_port, self.webhook_port = free_ports(2)
        self.health_address = f"{LOOPBACK}:{self.health_port}"
        # The program's TMPDIR, under which controller-runtime looks for a certificate by default.
        self.directory = plane.supervisor.directory / f"{name}-files"
        self.certificates = self.directory / "k8s-webhook-server/serving-certs"
        self.certificates.mkdir(parents=True, exist_ok=True)
        self._apply(
            [manifest("v1", "Namespace", name), manifest("v1", "ServiceAccount", name, namespace=name)]
        )

    def objects(self, file):
        return [obj for obj in yaml.safe_load_all((self.folder / file).read_text()) if obj]

    def install_crds(self):
        crds = f"--filename={self.folder / 'crds'}"
        names = self.plane.kubectl(
            "apply", "--server-side", "--validate=false", "--output=name", crds
        ).split()
        self.callback(self.plane.kubectl, "delete", "--ignore-not-found", "--timeout=120s", *names)
        server = self.plane.supervisor.children["kube-apiserver"]
        for name in names:  # `kubectl wait` fails on a CRD that has no conditions yet
            self.plane.supervisor.wait_for(server, lambda name=name: self._established(name))

    def _established(self, crd):
        return is_true(json.loads(self.plane.kubectl("get", crd, "--output=json")), "Established")

    def use_own_roles(self):
        """Runs it as a ServiceAccount with the rules in `rbac.yaml`, instead of as an administrator."""
        rules = [rule for role in self.objects("rbac.yaml") for rule in role["rules"]]
        subjects = [{"kind": "ServiceAccount", "name": self.name, "namespace": self.name}]
        reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": self.name}
        role = manifest(f"{RBAC}/v1", "ClusterRole", self.name, rules=rules)
        binding = manifest(
            f"{RBAC}/v1", "ClusterRoleBinding", self.name, roleRef=reference, subjects=subjects
        )
        self._apply([role, binding])
        token = self.plane.kubectl("create", "token", self.name, f"--namespace={self.name}", "--duration=24h")
        self.kubeconfig = self.plane.write_kubeconfig(self.name, token.strip())

    def register_webhooks(self, host=LOOPBACK):
        """Issues its certificate, and points the configurations in `webhooks.yaml` at `webhook_port`."""
        serving = certificates.issue([host])
        (self.certificates / "tls.crt").write_bytes(serving.certificate)
        (self.certificates / "tls.key").write_bytes(serving.key)
        configurations = self.objects("webhooks.yaml")
        for configuration in configurations:
            configuration["metadata"] = {"name": self.name}
            for webhook in configuration["webhooks"]:
                path = webhook["clientConfig"]["service"]["path"]
                webhook["clientConfig"] = {
                    "url": f"https://{host}:{self.webhook_port}{path}",
                    "caBundle": base64.b64encode(serving.authority).decode(),
                }
        self._apply(configurations)
        self.callback(self.plane.kubectl, "delete", *(f"{c['kind']}/{self.name}" for c in configurations))

    def write_config(self, config):
        """Returns the file's path."""
        return self.plane.supervisor.write(f"{self.name}.config.yaml", json.dumps(config))

    def start(self, *args, env=None, ready=None, process=None):
        """Waits for `ready()`, by default for `/readyz` at `health_address`.

        `process` names the child and its log, for a program that runs twice.
        """
        supervisor, process = self.plane.supervisor, process or self.name
        env = {"KUBECONFIG": str(self.kubeconfig), "TMPDIR": str(self.directory)} | (env or {})
        child = supervisor.start(process, [self.folder / self.name, *args], env)
        self.callback(lambda: process in supervisor.children and supervisor.stop(process, signal.SIGKILL))
        supervisor.wait_for(child, ready or (lambda: answers(f"http://{self.health_address}/readyz")))
        return child

    def _apply(self, objects):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.plane.kubectl("apply", "--server-side", "--validate=false", "--filename=-", stdin=listed)
