"""Another product's mutating webhook, on loopback."""

import base64
import copy
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from e2e.support import builders as b
from sluice.kube import certificates
from sluice.tools.sandbox.processes import LOOPBACK

SIDECAR = "example.com/sidecar"  # a label, whose value is the CPUs of the sidecar that a pod wants
LATE_QUEUE = "example.com/queue"  # a label, whose value is the queue that a policy puts the work in


def inject(obj):
    labels = obj["metadata"].get("labels", {})
    if SIDECAR in labels and obj["kind"] == "Pod":
        others = [container for container in obj["spec"]["containers"] if container["name"] != "sidecar"]
        obj["spec"]["containers"] = [*others, b.container("sidecar", cpu=labels[SIDECAR])]
    if LATE_QUEUE in labels:
        labels[b.QUEUE_LABEL] = labels[LATE_QUEUE]


class Injector:
    """It serves while it is entered. `change` edits each pod, Job or Deployment that is being created."""

    def __init__(self, change=inject):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                change(obj := copy.deepcopy(review["request"]["object"]))
                patch = [
                    {"op": "replace", "path": f"/{part}", "value": obj[part]} for part in ("metadata", "spec")
                ]
                review["response"] = {
                    "uid": review.pop("request")["uid"],
                    "allowed": True,
                    "patchType": "JSONPatch",
                    "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
                }
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body := json.dumps(review).encode())))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._certificate, tls = certificates.issue([LOOPBACK]), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._certificate.load_into(tls)
        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self._server.socket = tls.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def configuration(self, name, **selection):
        """The API server calls webhooks in the order of these names."""
        rule = {"apiGroups": ["", "batch", "apps"], "apiVersions": ["v1"], "operations": ["CREATE"]}
        hook = {
            "name": "injector.example.com",
            "clientConfig": {
                "url": f"https://{LOOPBACK}:{self._server.server_port}/",
                "caBundle": base64.b64encode(self._certificate.authority).decode(),
            },
            "rules": [rule | {"resources": ["pods", "jobs", "deployments"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind = "MutatingWebhookConfiguration"
        return b.manifest("admissionregistration.k8s.io/v1", kind, name, webhooks=[hook | selection])
