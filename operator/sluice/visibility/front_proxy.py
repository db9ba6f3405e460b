"""Authenticates the API server's front proxy by its certificate, and its callers by the headers that it sets."""

import ssl
from dataclasses import dataclass
from urllib.parse import unquote

import orjson
from aiohttp import web

from sluice.api.base import Obj
from sluice.api.resources import CONFIG_MAPS
from sluice.errors import UserError
from sluice.kube.certificates import Certificate
from sluice.kube.client import Client
from sluice.webhooks.cert_rotator import CertRotator

_NAMESPACE, _CONFIG_MAP = "kube-system", "extension-apiserver-authentication"


@dataclass(frozen=True)
class _Settings:
    """The API server's --requestheader flags, which it publishes in that ConfigMap."""

    authorities: str = ""
    allowed_names: tuple[str, ...] = ()  # none allows any name
    username_headers: tuple[str, ...] = ()
    uid_headers: tuple[str, ...] = ()
    group_headers: tuple[str, ...] = ()
    extra_prefixes: tuple[str, ...] = ()


class FrontProxy:
    def __init__(self, client: Client, certificates: CertRotator) -> None:
        self._client, self._certificates, self._settings = client, certificates, _Settings()
        self._current: tuple[Certificate, str, ssl.SSLContext] | None = None
        # A context cannot forget an authority. So this one only hands each connection to the current one.
        self.context = _new_context()
        self.context.sni_callback = self._choose_context

    async def load(self) -> None:
        """Reads whom to trust. Raises UserError, and then goes on trusting whom it did."""
        found = await self._client.get(CONFIG_MAPS, _NAMESPACE, _CONFIG_MAP)
        data = (found or {}).get("data") or {}
        if not (authorities := data.get("requestheader-client-ca-file")):
            raise UserError(
                "the API server has no aggregation layer: it lacks --requestheader-client-ca-file"
            )
        lists = ("allowed-names", "username-headers", "uid-headers", "group-headers", "extra-headers-prefix")
        try:
            _new_context().load_verify_locations(cadata=authorities)
            values = [tuple(orjson.loads(data.get(f"requestheader-{name}") or "[]") or ()) for name in lists]
        except (ValueError, TypeError, ssl.SSLError) as error:
            raise UserError(f"cannot read the ConfigMap {_NAMESPACE}/{_CONFIG_MAP}: {error}") from None
        self._settings = _Settings(authorities, *values)

    def _choose_context(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._current_context()

    def _current_context(self) -> ssl.SSLContext:
        served, authorities = self._certificates.served, self._settings.authorities
        if self._current is None or self._current[:2] != (served, authorities):
            context = _new_context()
            served.load_into(context)
            if authorities:
                context.load_verify_locations(cadata=authorities)
            self._current = served, authorities, context
        return self._current[2]

    def is_outdated(self, request: web.Request) -> bool:
        """Whether the request's connection was verified against authorities that have changed since."""
        connection = request.get_extra_info("ssl_object")
        return connection is None or connection.context is not self._current_context()

    def user(self, request: web.Request) -> Obj | None:
        """Returns the caller's UserInfo, or None unless the request came through the front proxy."""
        settings, headers = self._settings, request.headers
        subject = (request.get_extra_info("peercert") or {}).get("subject")
        names = {value for part in subject or () for key, value in part if key == "commonName"}
        if subject is None or (settings.allowed_names and names.isdisjoint(settings.allowed_names)):
            return None
        if not (username := next(filter(None, map(headers.get, settings.username_headers)), None)):
            return None
        extra: dict[str, list[str]] = {}
        for header, value in headers.items():
            for prefix in settings.extra_prefixes:
                if header.lower().startswith(prefix.lower()):
                    extra.setdefault(unquote(header[len(prefix) :].lower()), []).append(value)
        return {
            "username": username,
            "uid": next(filter(None, map(headers.get, settings.uid_headers)), None),
            "groups": [group for header in settings.group_headers for group in headers.getall(header, ())],
            "extra": dict(sorted(extra.items())),
        }


def _new_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Kubernetes trusts an intermediate authority too.
    context.options |= ssl.OP_NO_TICKET  # A resumed session would not be verified again.
    context.num_tickets = 0
    return context
