"""Where the operator runs and listens: flags first, then the configuration file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from sluice.api import keys
from sluice.api.config import Configuration
from sluice.errors import UserError
from sluice.kube.credentials import MOUNTED_NAMESPACE

LOOPBACK = "127.0.0.1"

Address = tuple[str | None, int]  # no host means every interface


@dataclass(frozen=True)
class Options:
    local: bool
    namespace: str
    health: Address | None
    metrics: Address | None
    secure_metrics: bool
    webhook: Address
    webhook_url: str | None
    upgraded_crds: Sequence[str]

    @classmethod
    def resolve(
        cls,
        configuration: Configuration,
        *,
        local: bool,
        namespace: str | None,
        health_port: int | None,
        metrics_port: int | None,
        webhook_port: int | None,
        webhook_url: str | None,
        secure_metrics: bool = False,
        upgraded_crds: Sequence[str] = (),
    ) -> Self:
        host = LOOPBACK if local else None
        if webhook_url:
            url = urlsplit(webhook_url)
            if url.scheme != "https" or not url.hostname or url.path.strip("/"):
                raise UserError(f"--webhook-url must look like https://HOST:PORT, not {webhook_url!r}")
            host = LOOPBACK if url.hostname in (LOOPBACK, "localhost") else None
            webhook_port = webhook_port or url.port
        if webhook_port is None:
            webhook_port = 0 if local else configuration.webhook.port
        mounted = MOUNTED_NAMESPACE.read_text().strip() if not local and MOUNTED_NAMESPACE.exists() else None
        return cls(
            local=local,
            namespace=namespace or configuration.namespace or mounted or keys.USUAL_NAMESPACE,
            health=_address(configuration.health.health_probe_bind_address, health_port, host),
            metrics=_address(configuration.metrics.bind_address, metrics_port, host),
            secure_metrics=secure_metrics,
            webhook=(host or configuration.webhook.host or None, webhook_port),
            webhook_url=webhook_url and webhook_url.rstrip("/"),
            upgraded_crds=upgraded_crds,
        )


def _address(configured: str, port: int | None, host: str | None) -> Address | None:
    """The configured address "0" turns a server off."""
    configured_host, _, configured_port = configured.rpartition(":")
    if port is None and configured in ("", "0"):
        return None
    return host or configured_host.strip("[]") or None, int(configured_port) if port is None else port
