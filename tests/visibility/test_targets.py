import pytest

from e2e.support.frameworks import CONFIG
from sluice.api.config import Configuration
from sluice.errors import UserError
from sluice.visibility.targets import parse_target

OWN_JOB = CONFIG["sluice"]["customFrameworks"][0] | {"kind": "Job", "plural": "jobs"}


@pytest.mark.parametrize(
    ("text", "api_version"),
    [
        ("job/a", "batch/v1"),
        ("jobs.v1.batch/a", "batch/v1"),
        ("job.example.com/a", "example.com/v1"),
        ("Simulation/a", "example.com/v1"),
        ("workload.kueue.x-k8s.io/a", "kueue.x-k8s.io/v1beta2"),
        ("rayjobs.ray/a", "ray.io/v1"),
    ],
)
def test_kinds_are_named_as_for_kubectl(text, api_version):
    own = [*CONFIG["sluice"]["customFrameworks"], OWN_JOB]
    resource, name = parse_target(text, Configuration(sluice={"customFrameworks": own}))
    assert (resource.api_version, name) == (api_version, "a")


@pytest.mark.parametrize("text", ["simulation/a", "job.batch.volcano.sh/a"])
def test_an_unknown_kind_is_not_taken_for_another(text):
    with pytest.raises(UserError, match="--config"):
        parse_target(text, Configuration())
