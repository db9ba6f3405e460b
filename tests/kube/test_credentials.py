import asyncio
import json
import os
from types import SimpleNamespace

import pytest

from sluice.kube.credentials import Credentials

FROM_ENVIRONMENT, FROM_FILE = "http://127.0.0.1:9", "http://127.0.0.1:10"


def kubeconfig(directory, cluster, user):
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
    }
    (path := directory / "kubeconfig").write_text(json.dumps(config))
    return path


@pytest.mark.parametrize(
    ("cluster", "no_proxy", "proxy"),
    [
        ({"server": "https://api.test"}, "", FROM_ENVIRONMENT),
        ({"server": "https://api.test"}, "other.test,.test", None),
        ({"server": "https://192.0.2.1:443"}, "192.0.2.0/24", None),
        ({"server": "https://127.0.0.1:6443"}, "", None),
        ({"server": "https://api.test", "proxy-url": FROM_FILE}, "api.test", FROM_FILE),
    ],
)
def test_the_proxy_is_the_one_that_kubectl_would_use(tmp_path, monkeypatch, cluster, no_proxy, proxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", FROM_ENVIRONMENT)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert Credentials(kubeconfig(tmp_path, cluster, {"token": "t"})).proxy == proxy


def test_a_plugin_that_fails_once_does_not_cost_the_token(tmp_path):
    kind = {"apiVersion": "client.authentication.k8s.io/v1"}
    (answer := tmp_path / "answer").write_text(
        json.dumps(kind | {"kind": "ExecCredential", "status": {"token": "t"}})
    )
    user = {"exec": kind | {"command": "cat", "args": [str(answer)]}}
    credentials = Credentials(kubeconfig(tmp_path, {"server": "https://127.0.0.1:1"}, user))
    answer.unlink()

    async def signature(status):
        async def send(_):
            return SimpleNamespace(status=status, close=lambda: None)

        await credentials.sign(request := SimpleNamespace(headers={}), send)
        return request.headers.get("Authorization")

    assert [asyncio.run(signature(status)) for status in (401, 200)] == ["Bearer t"] * 2
