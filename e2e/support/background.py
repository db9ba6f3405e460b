"""A `sluice` command that keeps running while a test goes on."""

import contextlib
import signal
import subprocess

from sluice.tools.sandbox.local import SLUICE


@contextlib.contextmanager
def background(cluster, log, *args):
    """Gives the process, and a function that returns all that it has printed."""
    # A shell that runs the tests as a background job has them ignore Ctrl-C, and a child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        log.open("w") as output,
        subprocess.Popen([*SLUICE, *args], env=cluster.env, stdout=output, stderr=output) as process,
    ):
        try:
            yield process, lambda: log.read_text(errors="replace")
        finally:
            process.kill()
            print(log.read_text(errors="replace"))  # pytest shows it if the test fails
