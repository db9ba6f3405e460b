import asyncio
import contextlib
import json
import os
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web

from sluice.kube import certificates
from sluice.kube.client import ApiError, Client
from sluice.kube.credentials import BearerCredentials, Credentials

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


@contextlib.asynccontextmanager
async def echo_server(directory):
    """Says which certificate and token it was shown, and refuses the certificate `old`. Gives its port."""
    serving, tls = certificates.issue(["127.0.0.1"]), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (directory / "ca.crt").write_bytes(serving.authority)
    (directory / "server.pem").write_bytes(serving.certificate + serving.key)
    tls.load_cert_chain(directory / "server.pem")
    tls.verify_mode = ssl.CERT_OPTIONAL
    for name in ("old", "new"):
        issued = certificates.issue(["127.0.0.1"], client_name=name)
        (directory / f"{name}.pem").write_bytes(issued.certificate + issued.key)
        tls.load_verify_locations(cadata=issued.authority.decode())

    async def echo(request):
        shown = request.transport.get_extra_info("peercert")
        name = shown["subject"][0][0][1] if shown else None
        body = {"certificate": name, "token": request.headers.get("Authorization")}
        return web.json_response(body, status=401 if name == "old" else 200)

    await (runner := web.ServerRunner(web.Server(echo))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    yield runner.addresses[0][1]
    await runner.cleanup()


def with_certificate(directory, port, name, **user):
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.crt"}
    return kubeconfig(
        directory, cluster, {"client-certificate": f"{name}.pem", "client-key": f"{name}.pem", **user}
    )


def test_a_renewed_certificate_is_used_after_reconnecting(tmp_path):
    async def renew():
        async with (
            echo_server(tmp_path) as port,
            Client(Credentials(with_certificate(tmp_path, port, "old"))) as client,
        ):
            with_certificate(tmp_path, port, "new")
            with pytest.raises(ApiError, match="does not accept"):
                await client.request("GET", "/")
            await client.reconnect()
            return await client.request("GET", "/")

    assert asyncio.run(renew())["certificate"] == "new"


@pytest.mark.parametrize("in_pod", [False, True])
def test_someone_elses_token_goes_alone(tmp_path, monkeypatch, in_pod):
    async def ask():
        async with echo_server(tmp_path) as port:
            monkeypatch.delenv("KUBECONFIG", raising=False)
            monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
            monkeypatch.setattr("sluice.kube.credentials._MOUNTED_AUTHORITY", tmp_path / "ca.crt")
            path = None if in_pod else with_certificate(tmp_path, port, "new", token="own")
            async with Client(BearerCredentials("theirs", path)) as client:
                return await client.request("GET", "/")

    assert asyncio.run(ask()) == {"certificate": None, "token": "Bearer theirs"}
