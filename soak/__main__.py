"""Runs the soak, and prints what the checker found."""

import argparse
import contextlib
import json
import os
import ssl
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import uvloop

from e2e.support.injector import Injector
from sluice.api import crds
from sluice.tools.sandbox.controlplane import ControlPlane
from sluice.tools.sandbox.processes import Supervisor
from soak import cluster, faults, sabotage, worker
from soak.rig import Rig
from soak.run import Soak
from tests.history.postgresql import running_postgresql


def _session(plane):
    token = json.loads(plane.kubeconfig.read_text())["users"][0]["user"]["token"]
    tls = ssl.create_default_context(cafile=plane.supervisor.directory / "ca.crt")
    return aiohttp.ClientSession(
        plane.url,
        connector=aiohttp.TCPConnector(ssl=tls, limit=0),
        headers={"Authorization": f"Bearer {token}"},
        timeout=aiohttp.ClientTimeout(total=60),
        read_bufsize=2**21,
    )


async def _soak(options, rig, database, worker_plane):
    to_worker = _session(worker_plane) if worker_plane else contextlib.nullcontext()
    async with _session(rig.plane) as http, to_worker as worker_http:
        soak = Soak(options, rig, database, http, worker_http)
        try:
            return await soak.run()
        finally:
            if options.logs:
                soak.save(options.logs)


def _run(options):
    """Returns the violations."""
    with contextlib.ExitStack() as stack:
        supervisor, injector = stack.enter_context(Supervisor()), stack.enter_context(Injector())
        plane = ControlPlane(supervisor)
        with ThreadPoolExecutor() as pool:
            starting = pool.submit(stack.enter_context, running_postgresql())
            plane.start([*crds.definitions(), cluster.PYTORCH_CRD])
        plane.create(*cluster.fixtures(), *cluster.injector_configurations(injector))
        worker_plane = worker.start(stack.enter_context(Supervisor()), plane) if options.worker else None
        database = starting.result()
        flags = [f"--history-url-file={supervisor.write('history.url', database.new_database())}"]
        env = sabotage.broken_build(supervisor.directory) if options.broken else {}
        rig = stack.enter_context(Rig(plane, cluster.CONFIG, env=env, flags=flags, seed=options.seed))
        for replica in rig.replicas:
            replica.launch()
        for replica in rig.replicas:
            replica.await_ready()
        return uvloop.run(_soak(options, rig, database, worker_plane))


def _options():
    parser = argparse.ArgumentParser("python -m soak", description=__doc__)
    parser.add_argument("--workloads", type=int, default=5000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument(
        "--only", nargs="+", choices=faults.KINDS, metavar="FAULT", help="inject no other kinds"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patience", type=int, default=180, help="seconds without progress that mean stuck")
    parser.add_argument("--worker", action="store_true", help="dispatch some Jobs to a second cluster")
    parser.add_argument(
        "--broken", action="store_true", help="run a sabotaged build, which the checker must catch"
    )
    parser.add_argument(
        "--logs", type=Path, help="a directory for the replicas' logs and the recorded changes"
    )
    return parser.parse_args()


def main():
    options = _options()
    os.environ.setdefault("GOGC", "400")  # the control plane is the bottleneck, and has memory to spare
    found = _run(options)
    broken = Counter(rule for rule, _ in found)
    for rule, count in broken.items():
        print(
            f"VIOLATED {count} times: {rule}", *[f"  {text}" for r, text in found if r == rule][:5], sep="\n"
        )
    if options.broken:
        missed = sabotage.missed(found)
        print(f"The checker missed: {', '.join(missed)}" if missed else "The checker caught the broken build")
        return bool(missed)
    print("The soak failed" if found else "No rule was broken")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
