import base64

import pytest
import yaml

from sluice.errors import UserError
from sluice.kube import certificates
from sluice.kube.credentials import WorkerCredentials


def kubeconfig(cluster=None, user=None):
    return yaml.safe_dump(
        {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1/"} | (cluster or {})}],
            "users": [{"name": "u", "user": {"token": "hunter2"} | (user or {})}],
        }
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_kubeconfig_with_all_its_data_is_used(encoding):
    issued = certificates.issue(["127.0.0.1"], client_name="manager")
    authority, certificate, key = (
        base64.b64encode(part).decode() for part in (issued.authority, issued.certificate, issued.key)
    )
    text = kubeconfig(
        {"certificate-authority-data": authority},
        {"client-certificate-data": certificate, "client-key-data": key},
    )
    credentials = WorkerCredentials(text.replace("\n", "\r\n").encode(encoding))
    assert credentials.server == "https://127.0.0.1:1"
    assert len(credentials.tls.get_ca_certs()) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (kubeconfig(user={"exec": {"command": "true"}}), "exec runs a program"),
        (kubeconfig(user={"auth-provider": {"name": "gcp"}}), "auth-provider runs a program"),
        *(
            (kubeconfig(user={field: "file"}), f"{field} names a local file")
            for field in ("tokenFile", "client-key", "client-certificate")
        ),
        (kubeconfig({"certificate-authority": "file"}), "certificate-authority names a local file"),
        (kubeconfig({"insecure-skip-tls-verify": True}), "insecure-skip-tls-verify"),
        (kubeconfig({"server": "http://127.0.0.1:1"}), "must start with https"),
        (kubeconfig({"certificate-authority-data": "aHVudGVyMg=="}), "certificates"),
        *((text, "not a kubeconfig") for text in ("", "hunter2", "token: [hunter2", "users: []")),
    ],
)
def test_any_other_is_refused_without_being_quoted(text, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        WorkerCredentials(text.encode())
    assert "hunter2" not in str(refusal.value)
