"""The certificate that the webhooks serve. In a cluster, all replicas share it through a Secret."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from sluice.api.resources import SECRETS
from sluice.errors import UserError
from sluice.kube.certificates import Certificate, issue
from sluice.kube.client import ApiError, Client

_SECRET = "sluice-webhook-cert"
_PARTS = ("ca.crt", "tls.crt", "tls.key")
_RENEW_BEFORE = timedelta(days=365)


async def shared_certificate(client: Client, namespace: str, hosts: Sequence[str]) -> Certificate:
    while True:
        secret = await client.get(SECRETS, namespace, _SECRET)
        if secret is None:
            raise UserError(
                f"the Secret {namespace}/{_SECRET} is missing: install the chart, or run with --local"
            )
        stored = Certificate(*(base64.b64decode(secret.get("data", {}).get(part, "")) for part in _PARTS))
        if stored.authority and stored.serves(hosts, until=datetime.now(UTC) + _RENEW_BEFORE):
            return stored
        new = issue(hosts)
        # Replicas that still serve the last certificate stay trusted.
        end = b"-----END CERTIFICATE-----\n"
        last = stored.authority[: stored.authority.find(end) + len(end)] if end in stored.authority else b""
        parts = (new.authority + last, new.certificate, new.key)
        patch = {
            "metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]},
            "data": {name: base64.b64encode(part).decode() for name, part in zip(_PARTS, parts, strict=True)},
        }
        try:
            await client.patch(SECRETS, namespace, _SECRET, patch)
        except ApiError as error:
            if error.status != 409:  # another replica was first, and its certificate will do
                raise
