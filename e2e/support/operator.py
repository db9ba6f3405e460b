"""The operator under test: a child of the session, or the one that a chart installed."""

import json
import signal
import subprocess
from datetime import UTC, datetime

from prometheus_client.parser import text_string_to_metric_families

from sluice.api import keys
from sluice.api.visibility import API_SERVICE_NAMES
from sluice.tools.sandbox import local
from sluice.tools.sandbox.binaries import executable
from sluice.tools.sandbox.controlplane import NAMESPACE
from sluice.tools.sandbox.processes import http_get

_HEADER = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}


class LocalOperator:
    """`sluice run --local`, as the user `sluice`. It outlives a test unless the next needs another config."""

    namespace = NAMESPACE

    def __init__(self, plane):
        self._plane = plane
        self._supervisor = plane.supervisor
        self._log = plane.supervisor.write(f"{local.NAME}.log", "")
        self._log_start = 0
        self._config = {}
        self.configs = []  # each that it has run with during this test
        self._registered = False

    @property
    def running(self):
        return local.NAME in self._supervisor.children

    @property
    def process(self):
        return self._supervisor.children[local.NAME].process

    def start(self, config=None, flags=()):
        """Start it and wait until it is ready. Without `config` it keeps the test's."""
        assert not self.running
        self._config = self._config if config is None else config
        self.configs.append(self._config)
        self._registered = True
        path = self._supervisor.write("config.yaml", json.dumps(_HEADER | self._config))
        try:
            self._metrics_url = local.start_operator(self._plane, path, "--verbose", *flags)
        except BaseException:
            self.kill()
            raise

    def stop(self):
        """SIGTERM, which must end it cleanly. Its webhooks stay registered, as in an outage."""
        assert self._supervisor.stop(local.NAME) == 0

    def kill(self):
        if self.running:
            self._supervisor.stop(local.NAME, signal.SIGKILL)

    def restart(self, config=None):
        self.stop()
        self.start(config)

    def uninstall(self):
        """Leave the cluster with neither the operator, nor its webhooks and APIServices."""
        self.kill()
        if self._registered:
            kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
            self._plane.kubectl("delete", kinds, "sluice", keys.LAST_WEBHOOKS, "--ignore-not-found")
            self._plane.kubectl("delete", "apiservices", *API_SERVICE_NAMES, "--ignore-not-found")
            self._registered = False

    def samples(self, name, /, **labels):
        """Every sample of a series that has these labels. Counters carry over from earlier tests."""
        return [
            sample
            for family in text_string_to_metric_families(http_get(self._metrics_url))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def metric(self, name, /, **labels):
        """The sum of those samples, or None if there are none."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def log(self):
        """What it has logged during this test."""
        with self._log.open("rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace")

    def begin_test(self, config, absent):
        self._log_start = self._log.stat().st_size
        self.configs = self.configs[-1:]
        if absent:
            self.uninstall()
        elif not self.running or config != self._config or self.process.poll() is not None:
            self.kill()
            self.start(config)
        self._config = config

    def check(self):
        self._supervisor.check()

    def end_test(self):
        # Webhooks that nothing serves would refuse the cleanup's writes.
        if not self.running or self.process.poll() is not None:
            self.uninstall()


class InstalledOperator:
    """Sluice in someone else's cluster, where tests can only read its log."""

    def __init__(self, kubeconfig):
        self._kubeconfig = kubeconfig

    def begin_test(self, config, absent):
        self._since = datetime.now(UTC).isoformat(timespec="seconds")

    def log(self):
        argv = [executable("kubectl"), f"--kubeconfig={self._kubeconfig}", f"--namespace={NAMESPACE}", "logs"]
        argv += [
            "--selector=app.kubernetes.io/component=operator",
            "--tail=-1",
            f"--since-time={self._since}",
        ]
        return subprocess.run(argv, text=True, capture_output=True, check=True).stdout

    def check(self):
        """Its Deployment restarts it."""

    def end_test(self):
        """It is always there to serve its webhooks."""
