"""A release of the chart on a sandbox, whose containers run as local processes."""

import contextlib
import http.client
import json
import ssl
from pathlib import Path

from deploy.generate import CHART
from sluice.tools.sandbox.binaries import executable
from sluice.tools.sandbox.local import SLUICE
from sluice.tools.sandbox.processes import LOOPBACK, answers, free_ports


class Release:
    def __init__(self, plane, cluster, namespace):
        self._plane = plane
        self._cluster = cluster
        self.namespace = namespace
        self._tokens = {}

    def helm(self, verb, values=None):
        """`install`, `upgrade` or `uninstall`."""
        argv = [executable("helm"), verb, "sluice", f"--namespace={self.namespace}"]
        self._tokens.clear()  # they end with their ServiceAccounts
        argv += [] if verb == "uninstall" else [CHART, "--values=-"]
        return self._cluster.run(argv, stdin=json.dumps(values or {}))

    def get(self, ref):
        return self._cluster.get(ref, namespace=self.namespace)

    def start_operator(self, probes=("startupProbe", "livenessProbe", "readinessProbe")):
        """Only the addresses differ from the Deployment's: no Service leads to a local process."""
        argv, env = self.command("Deployment/sluice")
        health, metrics, webhook = free_ports(3)
        argv += [f"--health-port={health}", f"--metrics-port={metrics}", f"--webhook-port={webhook}"]
        argv += ["--visibility-port=0"] * any(arg.startswith("--visibility-port") for arg in argv)
        child = self._plane.supervisor.start(
            "sluice", [*argv, f"--webhook-url=https://{LOOPBACK}:{webhook}"], env
        )
        self._health_port = health
        for probe in probes:
            self._plane.supervisor.wait_for(child, lambda probe=probe: self.passes(probe))
        return child

    def passes(self, probe):
        """Whether the operator passes one of its container's probes now."""
        [container] = self.get("Deployment/sluice")["spec"]["template"]["spec"]["containers"]
        assert container[probe]["httpGet"]["port"] == "health"
        return answers(f"http://{LOOPBACK}:{self._health_port}{container[probe]['httpGet']['path']}")

    def command(self, ref):
        """The arguments and environment that give a process its pod's ConfigMap and ServiceAccount."""
        pod = self.get(ref)["spec"]["template"]["spec"]
        [container] = pod["containers"]
        args = container["args"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            if source := volumes[mount["name"]].get("configMap"):
                for name, text in self.get(f"ConfigMap/{source['name']}")["data"].items():
                    local = self._plane.supervisor.write(f"{source['name']}-{name}", text)
                    args = [arg.replace(str(Path(mount["mountPath"], name)), str(local)) for arg in args]
        account = pod["serviceAccountName"]
        kubeconfig = self._plane.write_kubeconfig(account, self._token(account))
        return [*SLUICE, *args], {"KUBECONFIG": str(kubeconfig)}

    def send_as(self, account, method, path, body=None):
        """The status and headers that a ServiceAccount of the release's namespace gets."""
        tls = ssl.create_default_context(cafile=self._plane.supervisor.directory / "ca.crt")
        headers = {"Authorization": f"Bearer {self._token(account)}", "Content-Type": "application/json"}
        server = self._plane.url.removeprefix("https://")
        with contextlib.closing(http.client.HTTPSConnection(server, context=tls)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            with connection.getresponse() as reply:
                return reply

    def _token(self, account):
        if account not in self._tokens:
            made = self._plane.kubectl("create", "token", account, f"--namespace={self.namespace}")
            self._tokens[account] = made.strip()
        return self._tokens[account]
