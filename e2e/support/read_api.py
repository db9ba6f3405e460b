"""Calls to the read API: through the API server, and straight to a replica."""

import contextlib
import http.client
import json
import ssl

from sluice.api.visibility import API_SERVICE_NAMES
from sluice.tools.sandbox.processes import LOOPBACK

SLUICE_API = "/apis/visibility.sluice.dev/v1alpha1"
KUEUE_API = "/apis/visibility.kueue.x-k8s.io/v1beta2"
ADMINISTRATOR = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}


def registered(cluster):
    """Whether each of Sluice's APIServices that exists is available."""
    found = (each for each in cluster.list("APIService") if each["metadata"]["name"] in API_SERVICE_NAMES)
    return [[c["status"] for c in each.get("status", {}).get("conditions", ())] == ["True"] for each in found]


def ask_replica(port, certificate, path, headers=ADMINISTRATOR):
    """Returns the status and the body. `certificate` is a file with the client's certificate and key, or None."""
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate:
        tls.load_cert_chain(certificate)
    with contextlib.closing(
        http.client.HTTPSConnection(LOOPBACK, port, context=tls, timeout=60)
    ) as connection:
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as reply:
            return reply.status, json.load(reply)
