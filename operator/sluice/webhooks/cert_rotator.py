"""The certificate that the webhooks serve. In a cluster, all replicas share it through a Secret.

A renewal has no gap because it has three steps. The next certificate is stored beside the current one, the
API server is told to trust both, and only then do the replicas serve it.
"""

import asyncio
import base64
import logging
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from sluice.api.resources import SECRETS
from sluice.errors import UserError
from sluice.kube.certificates import Certificate, issue
from sluice.kube.client import ApiError, Client

logger = logging.getLogger(__name__)

_SECRET = "sluice-webhook-cert"
_CURRENT, _NEXT = ("ca.crt", "tls.crt", "tls.key"), ("ca.crt", "next.crt", "next.key")
_RENEW_BEFORE = timedelta(days=365)
_READ_EVERY, _SPREAD = 2.0, 3.0  # seconds; the latter for every API server to learn of a new authority
_END = b"-----END CERTIFICATE-----\n"


class CertRotator:
    def __init__(self, client: Client, namespace: str, hosts: Sequence[str]) -> None:
        self._client, self._namespace, self._hosts = client, namespace, hosts
        self._served = Certificate(b"", b"", b"")
        self._trusted: tuple[bytes, float] = (b"", 0.0)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.listeners: list[Callable[[], None]] = []  # told when the authorities change

    @property
    def authority(self) -> bytes:
        return self._served.authority

    def trusted_by(self, bundle: bytes) -> bool:
        """Whether a caBundle has one of these authorities. During a renewal it may lack the newest."""
        return not set(_split(bundle)).isdisjoint(_split(self.authority))

    def published(self, authority: bytes) -> None:
        """Every webhook and conversion now names these authorities. Only the leader gets to say so."""
        if authority != self._trusted[0]:
            self._trusted = (authority, time.monotonic())

    def make_private(self) -> None:
        self._serve(issue(self._hosts))

    async def follow(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(_READ_EVERY)
            try:
                await self.load()
            except UserError as error:
                if not (isinstance(error, ApiError) and error.transient) and str(error) != complaint:
                    logger.warning("Keeping the current certificate: %s", complaint := str(error))

    async def load(self) -> None:
        """Serves what the Secret holds, after taking the next step of a renewal if one is due."""
        while True:
            secret = await self._client.get(SECRETS, self._namespace, _SECRET)
            if secret is None:
                raise UserError(
                    f"the Secret {self._namespace}/{_SECRET} is missing: install the chart, or run with --local"
                )
            data = {name: base64.b64decode(value) for name, value in (secret.get("data") or {}).items()}
            if not (changes := self._next_step(data)):
                self._serve(_read(data, _CURRENT))
                return
            patch = {
                "metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]},
                "data": {name: part and base64.b64encode(part).decode() for name, part in changes.items()},
            }
            try:
                await self._client.patch(SECRETS, self._namespace, _SECRET, patch)
            except ApiError as error:
                if error.status != 409:  # another replica was first
                    raise

    def _next_step(self, data: Mapping[str, bytes]) -> Mapping[str, bytes | None]:
        now, current, coming = datetime.now(UTC), _read(data, _CURRENT), _read(data, _NEXT)
        promoted = dict.fromkeys(_NEXT)
        if not current.serves(self._hosts, until=now):
            if self._served.serves(self._hosts, until=now):  # emptying the Secret asks for a new one
                return _parts(self._served, _CURRENT) | self._staged(self._served)
            return promoted | _parts(self._successor(current), _CURRENT)
        if coming.serves(self._hosts, until=now + _RENEW_BEFORE):
            authority, since = self._trusted
            ready = authority == coming.authority and time.monotonic() - since > _SPREAD
            return promoted | _parts(coming, _CURRENT) if ready else {}
        return {} if current.serves(self._hosts, until=now + _RENEW_BEFORE) else self._staged(current)

    def _staged(self, current: Certificate) -> dict[str, bytes]:
        return _parts(self._successor(current), _NEXT)

    def _successor(self, current: Certificate) -> Certificate:
        """Replicas that still serve the last certificate stay trusted."""
        new = issue(self._hosts)
        earlier = _split(current.authority)[:2]
        return Certificate(b"".join([new.authority, *earlier]), new.certificate, new.key)

    def _serve(self, certificate: Certificate) -> None:
        old, self._served = self._served, certificate
        if certificate.certificate != old.certificate:
            certificate.load_into(self.context)
            if old.certificate:
                logger.info("Serving a renewed certificate")
        for listener in self.listeners if certificate.authority != old.authority else ():
            listener()


def _split(bundle: bytes) -> list[bytes]:
    return [part + _END for part in bundle.split(_END)[:-1]]


def _read(data: Mapping[str, bytes], names: Sequence[str]) -> Certificate:
    return Certificate(*(data.get(name, b"") for name in names))


def _parts(certificate: Certificate, names: Sequence[str]) -> dict[str, bytes]:
    return dict(zip(names, (certificate.authority, certificate.certificate, certificate.key), strict=True))
