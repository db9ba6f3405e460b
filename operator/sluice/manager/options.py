"""Where the operator runs and listens: flags first, then the configuration file."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from sluice.api import keys
from sluice.api.config import Configuration
from sluice.errors import UserError
from sluice.kube.credentials import MOUNTED_NAMESPACE

LOOPBACK = "127.0.0.1"

Address = tuple[str | None, int]  # no host means every interface


class Options:
    def __init__(
        self,
        configuration: Configuration,
        *,
        local: bool,
        namespace: str | None,
        health_port: int | None,
        metrics_port: int | None,
        webhook_port: int | None,
        webhook_url: str | None,
        visibility: bool,
        visibility_port: int | None,
        secure_metrics: bool,
        upgraded_crds: Sequence[str],
        v1beta1_workloads: bool,
        history_url_file: Path | None,
        history_days: int,
    ) -> None:
        host = LOOPBACK if local else None
        if webhook_url:
            url_host, url_port = _host_and_port(webhook_url)
            host = LOOPBACK if url_host in (LOOPBACK, "localhost") else None
            webhook_port = webhook_port or url_port
        if webhook_port is None:
            webhook_port = 0 if local else configuration.webhook.port
        mounted = MOUNTED_NAMESPACE.read_text().strip() if not local and MOUNTED_NAMESPACE.exists() else None
        self.namespace = namespace or configuration.namespace or mounted or keys.USUAL_NAMESPACE
        self.health = _address(configuration.health.health_probe_bind_address, health_port, host)
        self.metrics = _address(configuration.metrics.bind_address, metrics_port, host)
        self.webhook: Address = (host or configuration.webhook.host or None, webhook_port)
        # In a cluster the read API needs objects and rights from the chart, which then gives it a port.
        served = visibility and (local or visibility_port is not None)
        self.visibility: Address | None = (self.webhook[0], visibility_port or 0) if served else None
        self.webhook_url = webhook_url and webhook_url.rstrip("/")
        self.history_url_file, self.history_retention = history_url_file, history_days * 86400.0
        self.local, self.secure_metrics, self.upgraded_crds = local, secure_metrics, upgraded_crds
        self.v1beta1_workloads = v1beta1_workloads


def _host_and_port(webhook_url: str) -> tuple[str, int | None]:
    with contextlib.suppress(ValueError):  # an unclosed bracket, or an invalid port
        url = urlsplit(webhook_url)
        if url.scheme == "https" and url.hostname and not url.path.strip("/"):
            return url.hostname, url.port
    raise UserError(f"--webhook-url must look like https://HOST:PORT, not {webhook_url!r}")


def _address(configured: str, port: int | None, host: str | None) -> Address | None:
    """The configured address "0" turns a server off."""
    configured_host, _, configured_port = configured.rpartition(":")
    if port is None and configured in ("", "0"):
        return None
    return host or configured_host.strip("[]") or None, int(configured_port) if port is None else port
