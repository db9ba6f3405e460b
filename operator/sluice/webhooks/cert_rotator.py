"""The certificate that the webhooks serve. In a cluster, all replicas share it through a Secret.

A renewal has no gap because it has three steps. The next certificate is stored beside the current one, the
API server is told to trust both, and only then do the replicas serve it.
"""

import asyncio
import base64
import logging
import ssl
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from sluice.api.resources import SECRETS
from sluice.clock import Clock
from sluice.errors import UserError
from sluice.kube.certificates import Certificate, issue
from sluice.kube.client import ApiError, Client

logger = logging.getLogger(__name__)

_SECRET = "sluice-webhook-cert"
_CURRENT, _NEXT = ("ca.crt", "tls.crt", "tls.key"), ("ca.crt", "next.crt", "next.key")
_RENEW_BEFORE = timedelta(days=365)
_READ_INTERVAL = 2.0  # Seconds.
_PROPAGATION_TIME = 3.0  # Seconds for every API server to learn of a new authority.
_END = b"-----END CERTIFICATE-----\n"


class CertRotator:
    def __init__(self, client: Client, namespace: str, hosts: Sequence[str], clock: Clock) -> None:
        self._client, self._namespace, self._hosts, self._clock = client, namespace, hosts, clock
        self._served = Certificate(b"", b"", b"")
        self._published: tuple[bytes, float] = (b"", 0.0)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.listeners: list[Callable[[], None]] = []  # These are called when the authorities change.

    @property
    def served(self) -> Certificate:
        return self._served

    @property
    def authority(self) -> bytes:
        return self._served.authority

    def trusted_by(self, bundle: bytes) -> bool:
        """Whether a caBundle has one of these authorities. During a renewal it may lack the newest."""
        return not set(_split(bundle)).isdisjoint(_split(self.authority))

    def published(self, authority: bytes) -> None:
        """Records that every webhook and conversion now trusts these authorities. Only the leader calls this."""
        if authority != self._published[0]:
            self._published = (authority, self._clock.monotonic())

    def make_private(self) -> None:
        self._serve(issue(self._hosts))

    async def follow(self) -> None:
        last_warning = ""
        while True:
            await asyncio.sleep(_READ_INTERVAL)
            try:
                await self.load()
            except UserError as error:
                if not (isinstance(error, ApiError) and error.transient) and str(error) != last_warning:
                    logger.warning("Keeping the current certificate: %s", last_warning := str(error))

    async def load(self) -> None:
        """Serves what the Secret holds, after taking the next step of a renewal if one is due."""
        while True:
            secret = await self._client.get(SECRETS, self._namespace, _SECRET)
            if secret is None:
                raise UserError(
                    f"the Secret {self._namespace}/{_SECRET} is missing: install the chart, or run with --local"
                )
            data = {name: base64.b64decode(value) for name, value in (secret.get("data") or {}).items()}
            if not (changes := self._renewal_changes(data)):
                self._serve(_read(data, _CURRENT))
                return
            patch = {
                "metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]},
                "data": {name: part and base64.b64encode(part).decode() for name, part in changes.items()},
            }
            try:
                await self._client.patch(SECRETS, self._namespace, _SECRET, patch)
            except ApiError as error:
                if error.status != 409:  # Another replica wrote first.
                    raise

    def _renewal_changes(self, data: Mapping[str, bytes]) -> Mapping[str, bytes | None]:
        now = datetime.fromtimestamp(self._clock.now(), UTC)
        current, staged = _read(data, _CURRENT), _read(data, _NEXT)
        promoted = dict.fromkeys(_NEXT)
        if not current.serves(self._hosts, until=now):
            if self._served.serves(self._hosts, until=now):  # Emptying the Secret asks for a new certificate.
                return _secret_data(self._served, _CURRENT) | self._stage_successor(self._served)
            return promoted | _secret_data(self._successor(current), _CURRENT)
        if staged.serves(self._hosts, until=now + _RENEW_BEFORE):
            authority, since = self._published
            ready = authority == staged.authority and self._clock.monotonic() - since > _PROPAGATION_TIME
            return promoted | _secret_data(staged, _CURRENT) if ready else {}
        lasts = current.serves(self._hosts, until=now + _RENEW_BEFORE)
        return {} if lasts else self._stage_successor(current)

    def _stage_successor(self, current: Certificate) -> dict[str, bytes]:
        return _secret_data(self._successor(current), _NEXT)

    def _successor(self, current: Certificate) -> Certificate:
        """Issues a certificate. Its bundle keeps the last two authorities, for replicas that still serve theirs."""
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


def _secret_data(certificate: Certificate, names: Sequence[str]) -> dict[str, bytes]:
    return dict(zip(names, (certificate.authority, certificate.certificate, certificate.key), strict=True))
