"""Callers of the read API. They ask each replica directly, with the certificate of the API server's front proxy."""

import asyncio
import contextlib
import itertools
import ssl

import aiohttp

from e2e.support.read_api import ADMINISTRATOR, KUEUE_API, SLUICE_API
from sluice.tools.sandbox.processes import LOOPBACK
from soak.cluster import NAMESPACE
from soak.users import pod

WRONG_ANSWER = "wrong answer"
_HERE = f"{SLUICE_API}/namespaces/{NAMESPACE}"
_LISTS = [f"{_HERE}/{name}" for name in ("estimates", "queuetrees", "nodeusages", "usages", "budgets")]
_LISTS += [f"{_HERE}/{name}" for name in ("defragmentations", "preemptions", "historyrecords?limit=10")]
_LISTS += [f"{KUEUE_API}/clusterqueues/a/pendingworkloads"]
_NOT_NOW = (429, 503)
_PAUSE = 0.5  # seconds between two calls


class Readers:
    def __init__(self, rig, users):
        self._rig, self._users = rig, users
        self._tls = ssl.create_default_context()
        self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        self._tls.load_cert_chain(rig.plane.front_proxy)
        self.answered, self.violations = 0, []

    async def run(self, ended):
        """One pod runs all the while and one can never fit, so that two explanations are known whatever fails."""
        running, huge = (pod(self._users.item(), "steady", cpu, spec={}) for cpu in (1, 2))
        expected = {path: {} for path in _LISTS}
        for each, answer in (
            (running, {"state": "Admitted"}),
            (huge, {"state": "Waiting", "canNeverFit": True}),
        ):
            await self._users.create(each)
            expected[f"{_HERE}/explanations/{each['metadata']['name']}?kind=pod"] = answer
        known = set()  # Before its first right answer, a replica may not have heard of the pod.
        for path, replica in itertools.cycle(itertools.product(expected, self._rig.replicas)):
            status, body = await self._get(replica, path)
            if status == 200 and expected[path].items() <= body.items():
                self.answered += 1
                known.add((path, replica))
            elif status not in _NOT_NOW and ((path, replica) in known or not expected[path]):
                self.violations.append(
                    (WRONG_ANSWER, f"{replica.name} answers {path} with {status} {body}"[:600])
                )
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _PAUSE)
                break
        for each in (running, huge):
            await self._users.cancel(each)

    async def history_records(self):
        """Returns None unless the first replica gives them all."""
        records, token = [], ""
        while True:
            path = f"{SLUICE_API}/historyrecords" + (f"?continue={token}" if token else "")
            status, body = await self._get(self._rig.replicas[0], path, seconds=60)
            if status != 200:
                return None
            records += body["items"]
            if not (token := body.get("metadata", {}).get("continue")):
                return records

    async def _get(self, replica, path, seconds=3):
        url, timeout = f"https://{LOOPBACK}:{replica.visibility_port}{path}", aiohttp.ClientTimeout(seconds)
        try:
            http = aiohttp.ClientSession(headers=ADMINISTRATOR, timeout=timeout)
            async with http, http.get(url, ssl=self._tls) as reply:
                return reply.status, await reply.json() if reply.ok else await reply.text()
        except (aiohttp.ClientError, TimeoutError):
            return 503, None
