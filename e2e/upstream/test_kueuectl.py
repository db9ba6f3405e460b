"""The real kueuectl, on Sluice's visibility API."""

import re

from e2e.support import builders as make
from e2e.support.admission import await_waiting, released
from e2e.support.programs import folder_of
from e2e.support.tenant import bind_everywhere, tenant_of
from e2e.support.waits import eventually


def test_kueuectl_shows_positions_to_an_administrator_and_to_a_tenant(cluster, tmp_path):
    kueuectl = folder_of("kueue", "kueuectl") / "kueuectl"
    cluster.create(make.queues(cpu=1), make.pod("runs"))
    eventually(lambda: released(cluster), {"runs"})
    for name in ("first", "second"):
        cluster.create(make.pod(name))
        await_waiting(cluster, f"Pod/{name}", "WaitingForQuota")

    def positions(user):
        printed = user.run([kueuectl, "list", "workload", f"--namespace={cluster.namespace}"]).stdout
        return re.findall(r"(\w+) +lq +cq +PENDING +(\d+)", printed)

    assert positions(cluster) == [("first", "0"), ("second", "1")]
    with tenant_of(cluster, tmp_path) as tenant:
        bind_everywhere(cluster, "tenant", "sluice-pending-workloads-viewer")
        eventually(lambda: positions(tenant), [("first", "0"), ("second", "1")])
