"""The chart's dashboard in its own pod."""

import json

from e2e.node.installation import PATIENCE, helm
from e2e.support import builders as b
from e2e.support.tenant import chart_rules, grant, token_of
from e2e.support.waits import eventually
from sluice.tools.sandbox.controlplane import NAMESPACE

# The API server's proxy would take the token for itself, so the request is made from within the pod.
FETCH = """
import sys, urllib.request
request = urllib.request.Request(sys.argv[1], headers={"Authorization": "Bearer " + sys.stdin.read()})
print(urllib.request.urlopen(request).read().decode())
"""


def test_the_dashboard_has_no_token_and_acts_with_its_viewers(cluster):
    def in_pod(*argv, stdin=""):
        target = ["deployment/sluice-dashboard", f"--namespace={NAMESPACE}"]
        return cluster.kubectl("exec", "--stdin", *target, "--", *argv, stdin=stdin, check=False)

    def view(token):
        url = f"http://127.0.0.1:8470/api/view?namespace={cluster.namespace}"
        return in_pod("python", "-c", FETCH, url, stdin=token)

    cluster.create(b.queues(cpu="100m"), b.manifest("v1", "ServiceAccount", "tenant"))
    grant(cluster, "tenant", "viewer", chart_rules("sluice-viewer"))
    helm(cluster, "upgrade", dashboard={"enabled": True, "resources": {"requests": {"cpu": "10m"}}})
    try:
        assert in_pod("ls", "/var/run/secrets/kubernetes.io/serviceaccount").stdout == "ca.crt\n"
        assert "401" in view("wrong").stderr
        token = token_of(cluster, "tenant")
        eventually(
            lambda: "cq" in [row["name"] for row in json.loads(view(token).stdout or "{}").get("tree") or ()],
            seconds=PATIENCE,
        )
    finally:
        helm(cluster, "upgrade")
