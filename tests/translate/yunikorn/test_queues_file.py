import pytest

from sluice.translate.yunikorn import configmaps, validation
from tests.translate.yunikorn.files import queues_file, tree

PARENT = "name: p, resources: {guaranteed: {vcore: 2}, max: {vcore: 4}}, queues: [%s]"


def test_amounts_are_read_in_yunikorns_units():
    queue = tree("name: A, resources: {max: {vcore: 500m, memory: 4 Gi, nvidia.com/gpu: 0, pods: 2k}}")
    assert queue.queues["root.a"].max == {"cpu": 500, "memory": 4 * 2**30, "nvidia.com/gpu": 0, "pods": 2000}


def test_the_root_is_inserted_and_takes_the_partitions_limits():
    text = "partitions:\n- {limits: [{users: [ann], maxapplications: 2}], queues: [{name: no}, {name: 1}]}"
    loaded, warnings = validation.load(text)
    assert (list(loaded.queues), warnings) == (["root", "root.no", "root.1"], [])
    assert loaded.queues["root"].limits[0].users == ["ann"]


def test_children_inherit_properties_but_not_a_fence():
    fenced = (
        "name: p, properties: {application.sort.policy: FAIR, preemption.policy: fence}, queues: [{name: c}]"
    )
    assert tree(fenced).queues["root.p.c"].properties == {"application.sort.policy": "fair"}


def test_the_nearest_template_shapes_a_new_leaf():
    loaded = tree(
        "name: own, parent: true, childtemplate: {maxapplications: 2}",
        "name: plain, parent: true",
        root="childtemplate: {resources: {max: {vcore: 1}}}",
    )
    own, plain = loaded.new_leaf("root.own.x.y"), loaded.new_leaf("root.plain.x")
    assert (own.max_applications, own.max, plain.max) == (2, {}, {"cpu": 1000})


@pytest.mark.parametrize(
    ("queue", "cause"),
    [
        ("name: a, maxApplications: 1", "unknown key 'maxApplications'; did you mean maxapplications?"),
        ("parent: true", "name: is required"),
        ("name: a.b", "'a.b' is not a queue's name"),
        ("name: OK", "queue root.ok is listed twice"),
        ("name: a, name: b", "'name' is given twice"),
        ("name: a, resources: {max: {vcore: 1.5}}", "vcore must be a whole number"),
        ("name: a, resources: {max: {memory: 4GB}}", "memory must be a whole number"),
        ("name: a, resources: {max: {memory: 500m}}", "memory must be a whole number"),
        ("name: a, maxapplications: -1", "greater than or equal to 0"),
        ("name: a, submitacl: 'ann, bo ops'", "submitacl must be users, one space and groups"),
        ("name: a, resources: {guaranteed: {vcore: 2}, max: {vcore: 1}}", "more than its max: vcore 2 > 1"),
        (PARENT % "{name: c, resources: {max: {vcore: 5}}}", "root.p.c has a larger max than its parent"),
        (
            PARENT % "{name: m, queues: [{name: c, resources: {guaranteed: {vcore: 3}}}]}",
            "root.p is guaranteed less than its children together: vcore 3 > 2",
        ),
        (
            "name: p, maxapplications: 2, queues: [{name: c}]",
            "needs a maxapplications from 1 to its parent's 2",
        ),
        ("name: a, limits: [{maxapplications: 1}]", "a limit needs users or groups"),
        ("name: a, limits: [{users: [ann], maxresources: {vcore: 0}}]", "above zero"),
        ("name: a, limits: [{users: ['*', ann], maxapplications: 1}]", "'ann' comes after '*'"),
        ("name: a, limits: [{groups: ['*'], maxapplications: 1}]", "needs a limit for a named group"),
        ("name: a, maxapplications: 1, limits: [{users: [ann], maxapplications: 2}]", "above that of queue"),
        (
            "name: p, limits: [{users: ['*'], maxapplications: 1}], "
            "queues: [{name: c, limits: [{users: [ann], maxapplications: 2}]}]",
            "the limit for 'ann' is above the one in queue root.p",
        ),
    ],
)
def test_a_bad_queue_is_refused_with_its_line(queue, cause):
    with pytest.raises(ValueError, match=r"^line 8: ") as refusal:
        tree("name: ok", queue)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("{name: primarygroup}", "must be 'provided', 'user', 'fixed' or 'tag'"),
        ("{name: tag}", "a tag rule needs a value"),
        ("{name: fixed, value: root.ok, parent: {name: user}}", "cannot have a parent"),
        ("{name: fixed, value: gone}", "root.gone, which does not exist"),
        ("{name: fixed, value: root}", "which is a parent"),
        ("{name: user, create: true, parent: {name: fixed, value: ok}}", "under root.ok, which is a leaf"),
        ("{name: user, filter: {users: ['(']}}", "is not a regular expression"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(rule, cause):
    with pytest.raises(ValueError, match=r"^line 3: ") as refusal:
        tree("name: ok", rules=rule)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("partitions: [", "line 1: invalid YAML"),
        ("partitions: []", "line 1: there is no partition"),
        ("partitions:\n- name: default", "line 2: partitions[0].queues: is required"),
        ("just words", "line 1: must be a map"),
        (
            "partitions:\n- queues:\n  - name: root\n    resources: {max: {vcore: 1}}",
            "line 4: the root queue takes no",
        ),
        ("partitions:\n- queues: &q\n  - {name: a, queues: *q}", "line 3: "),
    ],
)
def test_a_bad_file_is_refused(text, cause):
    with pytest.raises(ValueError, match="line") as refusal:
        validation.load(text)
    assert str(refusal.value).startswith(cause)


def test_what_has_no_effect_gets_a_warning():
    text = queues_file(
        "name: a, properties: {priority.offset: 5, preemption.delay: 10s}",
        "name: b, resources: {max: {cpu: 4, memory: 512}}",
        "name: c, resources: {max: {vcore: 0}}, properties: {application.sort.policy: lifo}",
        more="nodesortpolicy: {type: binpacking}",
    )
    assert validation.load(text)[1] == [
        "line 7: the property priority.offset has no effect in Sluice",
        "line 8: cpu limits nothing, as in YuniKorn: write vcore",
        "line 8: memory 512 is in bytes: for megabytes, end it with M",
        "line 9: the property application.sort.policy is ignored: 'lifo' is not one of fifo, fair, stateaware",
        "line 9: this max forbids all that it names; YuniKorn ignores one that is all zero",
        "line 11: nodesortpolicy has no effect in Sluice",
    ]


def config_map(name, **data):
    return {"metadata": {"name": name}, "data": data}


def test_case_19_the_file_is_found_among_other_config_maps():
    unrelated, own = (
        config_map("other", **{"queues.yaml": "x"}),
        config_map(configmaps.CONFIGS, **{"queues.yaml": "OldData"}),
    )
    assert configmaps.settings_of([]).source is None
    assert configmaps.settings_of([unrelated]).source is None
    found = configmaps.settings_of([own, unrelated])
    assert (found.source, found.key, found.text) == (own, "queues.yaml", "OldData")


def test_configs_override_defaults_key_by_key():
    defaults = config_map(
        configmaps.DEFAULTS, **{"service.policyGroup": "ml", "ml.yaml": "a", "log.level": "1"}
    )
    configs = config_map(configmaps.CONFIGS) | {"binaryData": {"ml.yaml.gz": configmaps.compressed("b")}}
    found = configmaps.settings_of([configs, defaults])
    assert (found.text, found.unused) == ("b", ("log.level",))
    with pytest.raises(ValueError, match=r"ml\.yaml\.gz in yunikorn-configs is not gzipped text"):
        configmaps.settings_of([configs | {"binaryData": {"ml.yaml.gz": "eA=="}}])


def test_case_20_saving_needs_the_config_map_and_no_hot_refresh():
    with pytest.raises(ValueError, match="not found"):
        configmaps.save_patch([], "new")
    with pytest.raises(ValueError, match="hot refresh is enabled"):
        configmaps.save_patch([config_map(configmaps.CONFIGS)], "new")
    cold = config_map(configmaps.CONFIGS, **{configmaps.HOT_REFRESH: "false"})
    target, patch = configmaps.save_patch([cold], "new")
    assert (target, patch["data"]) == (cold, {"queues.yaml": "new"})
