"""The speed limit: a program that holds each pod, makes the writes of an admission, and decides nothing.

Its Workloads have no schema and one version, and no policy guards them. `admission.py` runs it.
"""

import asyncio
import base64
import ssl
import sys
from pathlib import Path

import orjson
import uvloop
from aiohttp import web

from sluice.api import keys
from sluice.api.resources import CRDS, MUTATING_WEBHOOKS, PODS, WORKLOADS
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials
from sluice.manager.servers import serve
from sluice.tools.sandbox.processes import LOOPBACK

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
CRD = {
    "apiVersion": CRDS.api_version,
    "kind": CRDS.kind,
    "metadata": {"name": f"{WORKLOADS.plural}.{WORKLOADS.group}"},
    "spec": {
        "group": WORKLOADS.group,
        "scope": "Namespaced",
        "names": {"kind": WORKLOADS.kind, "plural": WORKLOADS.plural},
        "versions": [
            {
                "name": WORKLOADS.version,
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": ANYTHING},
            }
        ],
    },
}
GATING = [{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": keys.ADMISSION_GATE}]}]
VERDICT = {
    "allowed": True,
    "patchType": "JSONPatch",
    "patch": base64.b64encode(orjson.dumps(GATING)).decode(),
}


async def hold(request):
    review = orjson.loads(await request.read())
    review["response"] = VERDICT | {"uid": review.pop("request")["uid"]}
    return web.Response(body=orjson.dumps(review), content_type="application/json")


def webhook(port):
    authority = base64.b64encode(Path("ca.crt").read_bytes()).decode()
    return {
        "name": "limit.sluice.dev",
        "clientConfig": {"url": f"https://{LOOPBACK}:{port}/", "caBundle": authority},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }


async def let_go(client, arrivals):
    while True:
        pod = await arrivals.get()
        place = pod["metadata"]["namespace"], pod["metadata"]["name"]
        if keys.GROUP_NAME not in pod["metadata"]["labels"]:  # a gang's one Workload is left out
            spec = {"podSets": [{"template": {"spec": pod["spec"]}}]}
            await client.create(
                WORKLOADS, {"metadata": {"namespace": place[0], "name": place[1]}, "spec": spec}
            )
            await client.patch(WORKLOADS, *place, {"status": {"admission": {"clusterQueue": "q"}}}, "status")
        await client.patch(PODS, *place, {"spec": {"schedulingGates": None}})


async def run(port):
    """In a sandbox's directory, whose certificate it serves."""
    app, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    app.router.add_post("/", hold)
    tls.load_cert_chain("tls.crt", "tls.key")
    async with (
        Client(Credentials()) as client,
        serve("webhook", app, (LOOPBACK, port), tls),
        asyncio.TaskGroup() as tasks,
    ):
        arrivals = asyncio.Queue()
        for _ in range(64):
            tasks.create_task(let_go(client, arrivals))
        version = (await anext(client.pages(PODS)))["metadata"]["resourceVersion"]
        await client.create(MUTATING_WEBHOOKS, {"metadata": {"name": "limit"}, "webhooks": [webhook(port)]})
        while True:
            async with client.watch(PODS, "", {"resourceVersion": version}) as events:
                async for event in events:
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "ADDED":
                        arrivals.put_nowait(event["object"])


if __name__ == "__main__":
    uvloop.run(run(int(sys.argv[1])))
