import re
from pathlib import Path

import pytest

from sluice.api.config import Configuration
from sluice.config_file import load_configuration
from sluice.errors import UserError
from sluice.jobs import registry

V1BETA1 = "apiVersion: config.kueue.x-k8s.io/v1beta1\nkind: Configuration\n"
V1BETA2 = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
MANUAL = Path(__file__).parents[2] / "docs" / "configuration.md"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "sluice.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_configuration(path)

    return load


def test_without_a_file_nothing_that_stops_pods_is_on():
    config, warnings = load_configuration(None)
    assert config.integrations.frameworks == ["batch/job", "pod", "deployment", "statefulset"]
    assert (config.wait_for_pods_ready, config.fair_sharing, warnings) == (None, None, [])
    assert config.object_retention_policies.workloads.after_finished is None
    assert not config.sluice.pod_groups.delete_stranded_pods


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# nothing\n",
        "---\n",
        "{}",
        V1BETA1,
        V1BETA2,
        "webhook:\nwaitForPodsReady:\n",
        "integrations: {frameworks: []}",
    ],
)
def test_a_file_that_sets_nothing_gives_the_defaults(load, text):
    config, warnings = load(text)
    assert (config.model_dump(), warnings) == (Configuration().model_dump(), [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load(load, encoding):
    config, _ = load("---\r\nnamespace: batch\r\nwebhook:\r\n  port: 1\r\n---\r\n".encode(encoding))
    assert (config.namespace, config.webhook.port) == ("batch", 1)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("250ms", 0.25), ("1m.5s", 60.5), ("0", 0)],
)
def test_durations_are_gos(load, text, seconds):
    config, _ = load(f"objectRetentionPolicies: {{workloads: {{afterFinished: {text}}}}}")
    assert config.object_retention_policies.workloads.after_finished == seconds


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (V1BETA2 + "waitForPodsReady: {}", (1800, 1800, False)),
        (V1BETA2 + "waitForPodsReady: {timeout: 1m}", (60, 60, False)),
        (V1BETA2 + "waitForPodsReady: {timeout: 0s, recoveryTimeout: 0s}", (1800, 0, False)),
        (V1BETA1 + "waitForPodsReady: {enable: true}", (300, 300, True)),
        (V1BETA1 + "waitForPodsReady: {enable: true, timeout: 1m, blockAdmission: false}", (60, 60, False)),
        (V1BETA1 + "waitForPodsReady: {timeout: 1m}", None),
    ],
)
def test_wait_for_pods_ready_follows_the_files_version(load, text, expected):
    wait = load(text)[0].wait_for_pods_ready
    assert (wait and (wait.timeout, wait.recovery_timeout, wait.block_admission)) == expected


def test_fair_sharing_follows_the_files_version(load):
    both = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
    assert load(V1BETA1 + "fairSharing: {enable: false}")[0].fair_sharing is None
    assert load(V1BETA1 + "fairSharing: {enable: true}")[0].fair_sharing.preemption_strategies == both
    assert load(V1BETA2 + "fairSharing: {}")[0].fair_sharing.preemption_strategies == both


def test_fractional_outputs_stay_exact(load):
    config, _ = load("resources: {transformations: [{input: a, outputs: {b: 0.1, c: 5Gi}}]}")
    assert config.resources.transformations[0].outputs == {"b": "0.1", "c": "5Gi"}


def test_kueues_other_fields_warn(load):
    config, warnings = load(
        "leaderElection: {leaderElect: true}\nfeatureGates: {Anything: true}\nwebhook: {certDir: /c}\n"
        "integrations: {frameworks: [pod, kubeflow.org/mxjob]}"
    )
    assert config.integrations.frameworks == ["pod"]
    assert [warning.split(": ", 1)[1] for warning in warnings] == [
        "leaderElection.leaderElect: has no effect in Sluice",
        "webhook.certDir: has no effect in Sluice",
        "integrations.frameworks: not supported yet, and so not queued: kubeflow.org/mxjob",
        "featureGates.Anything: has no effect in Sluice",
    ]


def test_listing_only_unsupported_frameworks_does_not_turn_the_others_on(load):
    assert load("integrations: {frameworks: [kubeflow.org/mxjob]}")[0].integrations.frameworks == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: 1\n b: 2", "line 2: invalid YAML"),
        ("webhook:\n\tport: 1", "line 2: invalid YAML"),
        ("webhook: {}\nhealth: {}\nwebhook: {}", "line 3: invalid YAML: 'webhook' is given twice"),
        (b"# caf\xe9\n", "is not UTF-8 text"),
        ("- a", "must be a map of settings"),
        ("{}\n---\n{}", "holds 2 YAML documents"),
        ("apiVersion: v1\nkind: ConfigMap\ndata: {}", "this is a ConfigMap"),
        ("kind: ClusterQueue", "kind: must be Configuration, not 'ClusterQueue'"),
        ("apiVersion: config.kueue.x-k8s.io/v1", "apiVersion: must be config.kueue.x-k8s.io/v1beta2 or"),
        ("waitForPodReady:", "waitForPodReady: unknown field; did you mean waitForPodsReady?"),
        ("sluice: {pod_groups: {}}", "sluice.pod_groups: unknown field; did you mean podGroups?"),
        ("webhook: {7: x}", "webhook.7: unknown field; expected one of port, host"),
        ("leaderElection: {leaderElekt: true}", "leaderElection.leaderElekt: unknown field; did you mean"),
        ("resources: {transformations: [{inptu: a}]}", "resources.transformations[0].inptu: unknown field"),
        ("managedJobsNamespaceSelector: {team: a}", "managedJobsNamespaceSelector.team: unknown field"),
        (
            "managedJobsNamespaceSelector: {matchExpressions: [{key: a, operator: In}]}",
            "In and NotIn need values",
        ),
        (
            "integrations: {frameworks: [batch/jobs]}",
            "unknown framework 'batch/jobs'; did you mean batch/job?",
        ),
        ("integrations: {frameworks: pod}", "integrations.frameworks: must be a list, not 'pod'"),
        ("waitForPodsReady: {enable: false}", "waitForPodsReady.enable: exists only in"),
        (V1BETA1 + "fairSharing: {enable: 'no'}", "fairSharing.enable: must be true or false"),
        ("waitForPodsReady: true", "waitForPodsReady: must be a map, not True"),
        ("waitForPodsReady: {timeout: 300}", "waitForPodsReady.timeout: 300 is not a duration"),
        ("waitForPodsReady: {timeout: 1d}", "waitForPodsReady.timeout: '1d' is not a duration"),
        ("waitForPodsReady: {timeout: 1m1ss}", "waitForPodsReady.timeout: '1m1ss' is not a duration"),
        ("waitForPodsReady: {timeout: -1s}", "waitForPodsReady.timeout: must not be negative"),
        (
            "sluice: {podGroups: {defaultTimeout: 0s}}",
            "sluice.podGroups.defaultTimeout: must be greater than 0",
        ),
        ("webhook: {port: true}", "webhook.port: must be a whole number"),
        ("webhook: {port: 70000}", "webhook.port: must be less than or equal to 65535"),
        ("metrics: {bindAddress: 8080}", "metrics.bindAddress: 8080 is not an address"),
        ("namespace: Batch", "namespace: 'Batch' is not a namespace's name"),
        (
            "fairSharing: {preemptionStrategies: [LessThanInitialShare, LessThanInitialShare]}",
            "must be one strategy",
        ),
        (
            "admissionFairSharing: {resourceWeights: {cpu: -1}}",
            "resourceWeights.cpu: must be greater than or",
        ),
        ("resources: {transformations: [{input: a}, {input: a}]}", "input 'a' is listed twice"),
        (
            "resources: {transformations: [{input: a, outputs: {b: 1GB}}]}",
            "outputs.b: '1GB' is not a quantity",
        ),
        ("resources: {excludeResourcePrefixes: ['']}", "would exempt every resource"),
        (
            "resources: {excludeResourcePrefixes: [a], quotaCheckStrategy: IgnoreUndeclared}",
            "cannot be combined",
        ),
    ],
)
def test_a_bad_file_gives_one_line_with_the_file_and_the_cause(load, tmp_path, content, cause):
    with pytest.raises(UserError) as refusal:
        load(content)
    (line,) = str(refusal.value).splitlines()
    assert line.startswith(f"{tmp_path / 'sluice.yaml'}: ")
    assert cause in line


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"gone\.yaml: cannot be read: No such file"):
        load_configuration(tmp_path / "gone.yaml")


def test_the_manuals_examples_load(load):
    examples = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        assert load(example)[1] == []


CUSTOM = "sluice: {customFrameworks: [{apiVersion: %s, kind: %s, plural: things, podSets: [{template: %s}]}]}"


def test_frameworks_are_named_or_described(load):
    text = "integrations: {frameworks: [ray.io/rayjob]}\n" + CUSTOM % ("example.com/v1", "Thing", "spec.pod")
    config, warnings = load(text)
    assert ([f.name for f in registry.frameworks(config)], warnings) == (
        ["ray.io/rayjob", "example.com/thing"],
        [],
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (("v1", "Thing", "spec.pod"), "not a CRD's group and version"),
        (("kueue.x-k8s.io/v1", "Thing", "spec.pod"), "not a framework's"),
        (("ray.io/v1", "RayJob", "spec.pod"), "is built in"),
        (("example.com/v1", "Thing", ".spec"), "not a path"),
    ],
)
def test_a_custom_framework_is_checked(load, fields, message):
    with pytest.raises(UserError, match=message):
        load(CUSTOM % fields)
