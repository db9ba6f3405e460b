import pytest

from e2e.support import builders as make
from sluice.api import keys
from sluice.tools.explain.inquiry import request_for_capacity
from sluice.tools.objects.ownership import pod_groups_named_in
from tests.visibility.builders import condition


@pytest.mark.parametrize(
    ("conditions", "state", "reason"),
    [
        ([], "Waiting", "PendingEvaluation"),
        ([("Accepted", "True", "Accepted"), ("Provisioned", "False", "ScalingUp")], "Waiting", "ScalingUp"),
        ([("Provisioned", "True", "CapacityIsFound")], "Admitted", "CapacityIsFound"),
        (
            [("Provisioned", "True", "CapacityIsFound"), ("BookingExpired", "True", "Used")],
            "Finished",
            "Used",
        ),
    ],
)
def test_a_request_for_capacity_is_explained_by_its_conditions(conditions, state, reason):
    status = {"conditions": [condition(*each) for each in conditions]}
    found = request_for_capacity({"metadata": {"namespace": "ns", "name": "r"}, "status": status})
    assert (found.state, found.reason) == (state, reason)


def test_pod_groups_are_found_in_templates_at_any_depth():
    def member(group):
        job = make.job("j")
        job["spec"]["template"]["metadata"]["labels"] = {keys.POD_GROUP: group}
        return {"template": job}

    assert pod_groups_named_in({"replicatedJobs": [member("a"), member("b"), member("a")]}) == ["a", "b"]
    assert pod_groups_named_in(make.job("plain")) == []
