"""What stops `sluice` before it reaches a cluster is one line, with no traceback."""

import json
import socket
import subprocess

import pytest

from sluice.tools.sandbox.local import SLUICE

RUN = ["run", "--local"]
IMPORT = ["import", "-n=a", "--queuelabel=team", "--queuemapping=x=lq"]


@pytest.fixture
def dead_kubeconfig():
    """For a port that is ours, and that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{held.getsockname()[1]}"
        yield json.dumps(
            {
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c"}}],
                "clusters": [{"name": "c", "cluster": {"server": server}}],
            }
        )


@pytest.mark.parametrize(
    ("args", "kubeconfig", "cause"),
    [
        (RUN, "missing", "no kubeconfig at missing"),
        (RUN, "broken", "cannot use the kubeconfig broken"),
        (RUN, "dead", "cannot reach the API server at https://127.0.0.1:"),
        (IMPORT, "dead", "cannot reach the API server at https://127.0.0.1:"),
        ([*RUN, "--config=typo"], "dead", "typo: fairsharing: unknown field; did you mean fairSharing?"),
    ],
)
def test_one_line_names_the_cause(tmp_path, dead_kubeconfig, args, kubeconfig, cause):
    for name, text in {"dead": dead_kubeconfig, "broken": "{", "typo": "fairsharing: {}"}.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [*SLUICE, *args], cwd=tmp_path, env={"KUBECONFIG": kubeconfig}, text=True, capture_output=True
    )
    [line] = done.stderr.splitlines()
    assert (done.returncode, line.startswith(f"sluice: {cause}")) == (1, True), line
