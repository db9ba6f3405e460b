import pytest

from sluice.api import keys
from sluice.api.config import Configuration
from sluice.scheduler.selectors import selects
from sluice.translate.selectors import label_selector
from sluice.webhooks import manifests

ENDPOINT = manifests.Endpoint("own", None, b"authority")
ALL = {"manageJobsWithoutQueueName": True}
SELECTED = {"managedJobsNamespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "defaulted"}}}


@pytest.mark.parametrize(
    ("settings", "namespace", "plural", "labelled", "calls"),
    [
        ({}, "team", "pods", True, 1),
        ({}, "team", "pods", False, 0),
        ({}, "defaulted", "jobs", False, 1),
        ({}, "defaulted", "jobs", True, 1),
        (ALL, "team", "pods", False, 1),
        (ALL, "kube-system", "pods", True, 0),
        (ALL, "own", "pods", False, 0),
        (SELECTED, "team", "pods", True, 0),
        (SELECTED, "defaulted", "pods", False, 1),
        ({"integrations": {"frameworks": ["batch/job"]}}, "team", "pods", True, 0),
        ({"integrations": {"frameworks": ["deployment"]}}, "team", "pods", True, 1),
    ],
)
def test_only_work_that_opted_in_reaches_a_webhook(settings, namespace, plural, labelled, calls):
    hooks = manifests.mutating(
        Configuration.model_validate(settings), ENDPOINT, ["defaulted"], "sluice", gangs=False
    )
    reached = [
        hook["failurePolicy"]
        for hook in hooks
        if any(plural in rule["resources"] and "CREATE" in rule["operations"] for rule in hook["rules"])
        # These select by CEL, which e2e/test_users.py checks.
        and hook["clientConfig"]["service"]["path"] != "/users"
        and selects(label_selector(hook["namespaceSelector"]), {"kubernetes.io/metadata.name": namespace})
        and selects(label_selector(hook["objectSelector"]), {keys.QUEUE: "lq"} if labelled else {})
    ]
    assert reached == ["Fail"] * calls
