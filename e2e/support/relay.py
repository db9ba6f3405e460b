"""A TCP relay to the API server, on loopback, that can go silent as a network does."""

import asyncio
import contextlib
import json
import threading
from urllib.parse import urlsplit

import yaml


class Relay:
    def __init__(self, url):
        self._upstream = urlsplit(url)
        self._connections, self._dead = [], set()
        self.hung = False  # while it is set, new connections are dead too
        self._cut = False
        self._loop = None

    def cut(self):
        """Closes every connection, and each new one, until `restore`."""
        self._cut = True
        self._close(self._connections)

    def restore(self):
        """Closes the dead connections, and lets new ones through."""
        self._cut = self.hung = False
        self._close(self._dead)

    def _close(self, writers):
        for writer in list(writers):
            self._loop.call_soon_threadsafe(writer.close)

    def drop(self):
        """The connections that exist stay open, and never pass another byte."""
        self._dead.update(self._connections)

    async def serve(self, reader, writer):
        if self._cut:
            writer.close()
            return
        self._loop = asyncio.get_running_loop()
        self._connections.append(writer)
        if self.hung:
            self._dead.add(writer)
        from_server, to_server = await asyncio.open_connection(self._upstream.hostname, self._upstream.port)

        async def copy(source, target):
            with contextlib.suppress(ConnectionError):
                while data := await source.read(65536):
                    if writer not in self._dead:
                        target.write(data)
            if target is to_server or writer not in self._dead:
                target.close()

        with (
            contextlib.closing(writer),
            contextlib.closing(to_server),
            contextlib.suppress(asyncio.CancelledError),
        ):
            await asyncio.gather(copy(reader, to_server), copy(from_server, writer))


@contextlib.contextmanager
def relayed(kubeconfig):
    """Rewrites the kubeconfig to go through a relay."""
    config = yaml.safe_load(kubeconfig.read_text())
    [cluster] = (each["cluster"] for each in config["clusters"])
    relay, listening, ended = Relay(cluster["server"]), threading.Event(), threading.Event()

    async def run():
        server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
        cluster["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        kubeconfig.write_text(json.dumps(config))
        listening.set()
        await asyncio.to_thread(ended.wait)
        server.close()

    (thread := threading.Thread(target=asyncio.run, args=[run()], daemon=True)).start()
    assert listening.wait(30)
    try:
        yield relay
    finally:
        ended.set()
        thread.join()
