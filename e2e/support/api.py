"""A blocking connection to an API server, which finds kinds by name."""

import asyncio
import threading
from concurrent.futures import Future

from sluice.api.resources import Resource
from sluice.kube.client import ApiError, Client
from sluice.kube.credentials import Credentials


class Api:
    """Safe to call from several threads."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self._resources = {}
        self._preferred = {}

    def __enter__(self):
        connected = Future()

        async def serve():
            try:
                async with Client(Credentials(self.kubeconfig)) as self._client:
                    self._loop, self._closed = asyncio.get_running_loop(), asyncio.Event()
                    connected.set_result(None)
                    await self._closed.wait()
            except Exception as error:
                connected.set_exception(error)

        self._thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
        self._thread.start()
        connected.result()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def request(self, method, path, body=None, **options):
        __tracebackhide__ = True
        call = self._client.request(method, path, body, **options)
        error = (reply := asyncio.run_coroutine_threadsafe(call, self._loop)).exception()
        if isinstance(error, ApiError):
            raise ApiError(error.status, error.reason, str(error))  # without the other thread's frames
        return reply.result()

    def resource(self, kind, api_version=None):
        """In the server's preferred version, unless one is given."""
        if api_version:
            if (kind, api_version) not in self._resources:
                self._discover(api_version)
            return self._resources[kind, api_version]
        if kind not in self._preferred:
            self._preferred = {resource.kind: resource for resource in reversed(self.resources())}
        return self._preferred[kind]

    def resources(self):
        """Every kind that is served, in its preferred version. Core kinds come first."""
        groups = self.request("GET", "/apis")["groups"]
        versions = ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]
        found = []
        for version in versions:
            try:
                found += self._discover(version)
            except ApiError as error:
                if error.status != 503:  # an aggregated API whose server is down
                    raise
        return found

    def _discover(self, api_version):
        group, _, version = api_version.rpartition("/")
        found = [
            Resource(group, version, item["kind"], item["name"], item["namespaced"])
            for item in self.request("GET", Resource(group, version, "", "").root)["resources"]
            if "/" not in item["name"]
        ]
        self._resources |= {(resource.kind, api_version): resource for resource in found}
        return found
