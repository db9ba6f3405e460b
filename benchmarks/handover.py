"""How long nobody admits work when the leader goes. Run `python -m benchmarks.handover`.

A pod waits for quota. The leader is signalled, the quota is raised at once, and the clock runs until the pod is
ungated.
"""

import argparse
import signal
import statistics
import tempfile
import time
from pathlib import Path

from e2e.support import builders as make
from e2e.support.api import Api
from e2e.support.cluster import Cluster, condition
from e2e.support.waits import eventually
from sluice.api import crds
from sluice.tools.sandbox.controlplane import NAMESPACE, ControlPlane
from sluice.tools.sandbox.processes import Supervisor
from soak.rig import Rig


def handover(rig, cluster, how, number):
    name, leader = f"pod-{number}", eventually(rig.leader, seconds=120)
    eventually(
        lambda: rig.other(leader).log().splitlines()[-1].endswith("waiting for the Lease"), seconds=120
    )
    cluster.create(make.pod(name))
    eventually(lambda: condition(cluster.workload(f"Pod/{name}"), "QuotaReserved")["status"], "False")

    def lease():
        return cluster.get("Lease/sluice", namespace=NAMESPACE)["spec"]

    before = lease()
    eventually(lambda: lease() != before)  # just after a renewal is the worst time for a kill
    rig.service.endpoints.discard(leader.webhook_port)
    started = time.monotonic()
    leader.process.send_signal(how)
    cluster.apply(make.cluster_queue(cpu=number + 1))
    while cluster.gated(name):
        time.sleep(0.02)
    seconds = time.monotonic() - started
    assert lease()["holderIdentity"] != before["holderIdentity"]
    leader.stop()
    leader.start()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with Supervisor() as supervisor, tempfile.TemporaryDirectory() as scratch:
        plane = ControlPlane(supervisor)
        plane.start(crds.definitions())
        with Rig(plane, {}) as rig, Api(plane.kubeconfig) as api:
            cluster = Cluster(api, Path(scratch))
            cluster.apply(make.node("only", cpu=1000), make.queues(cpu=0))
            for replica in rig.replicas:
                replica.start()
            eventually(
                lambda: cluster.create(make.pod("probe"), dry_run=True)["spec"]["schedulingGates"],
                seconds=120,
            )
            for index, how in enumerate((signal.SIGTERM, signal.SIGKILL)):
                times = [handover(rig, cluster, how, index * rounds + number) for number in range(rounds)]
                print(
                    f"{how.name}: median {statistics.median(times):.2f} s, longest {max(times):.2f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
