import pytest

from sluice.api.config import Configuration
from sluice.errors import UserError
from sluice.manager.options import Options


def options(webhook_url):
    return Options(
        Configuration(),
        local=True,
        namespace=None,
        health_port=None,
        metrics_port=None,
        webhook_port=None,
        webhook_url=webhook_url,
        visibility=False,
        visibility_port=None,
        secure_metrics=False,
        upgraded_crds=(),
        v1beta1_workloads=True,
        history_url_file=None,
        history_days=1,
    )


@pytest.mark.parametrize(
    ("url", "address"),
    [("https://localhost:9000/", ("127.0.0.1", 9000)), ("https://laptop:9000", (None, 9000))],
)
def test_the_webhooks_listen_where_their_url_leads(url, address):
    assert options(url).webhook == address


@pytest.mark.parametrize(
    "url",
    [
        "laptop:9000",
        "http://laptop",
        "https://laptop/hooks",
        "https://laptop:PORT",
        "https://a:99999",
        "https://[::1",
    ],
)
def test_a_malformed_webhook_url_is_refused_by_name(url):
    with pytest.raises(UserError, match="--webhook-url must look like"):
        options(url)
