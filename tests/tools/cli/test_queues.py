import json

import pytest
import yaml
from typer.testing import CliRunner

from sluice.api.validation import problems
from sluice.errors import UserError
from sluice.tools.cli.main import app
from sluice.tools.sandbox import examples
from tests.translate.yunikorn.files import queues_file


def run(*args):
    return CliRunner().invoke(app, ["queues", *map(str, args)], catch_exceptions=False)


def test_check_reads_a_config_map():
    result = run("check", examples.DIRECTORY / "yunikorn-queues.yaml")
    assert result.stdout.endswith("is valid. Queues: 3, leaves: 1, placement rules: 2.\n")
    assert result.stderr == ""


def test_both_commands_print_json():
    file = examples.DIRECTORY / "yunikorn-queues.yaml"
    checked = {"file": str(file), "queues": 3, "leaves": 1, "placementRules": 2, "warnings": []}
    assert json.loads(run("check", file, "-o", "json").stdout) == checked
    converted = list(yaml.safe_load_all(run("convert", file).stdout))
    assert json.loads(run("convert", file, "-o", "json").stdout)["items"] == converted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_names_the_file_the_line_and_the_cause(tmp_path, encoding):
    (file := tmp_path / "q.yaml").write_text(queues_file("name: a", "name: A"), encoding, newline="\r\n")
    with pytest.raises(UserError, match=r"q\.yaml: line 8: queue root\.a is listed twice"):
        run("check", file)


def test_convert_prints_valid_objects_and_lists_the_rest(tmp_path):
    (file := tmp_path / "q.yaml").write_text(
        queues_file(
            "name: p, resources: {guaranteed: {vcore: 3}, max: {vcore: 8}}, queues: ["
            "{name: c_1, maxapplications: 2, resources: {guaranteed: {vcore: 1}, max: {vcore: 2}}}]"
        )
    )
    result = run("convert", file)
    _, root, parent, leaf = objects = list(yaml.safe_load_all(result.stdout))
    assert [problem for obj in objects for problem in problems(obj)] == []
    assert parent["spec"]["parentName"] == root["metadata"]["name"]
    assert leaf["spec"]["cohortName"] == parent["metadata"]["name"] == "root.p"
    assert [obj["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0] for obj in (parent, leaf)] == [
        {"name": "cpu", "nominalQuota": "2", "borrowingLimit": "5"},
        {"name": "cpu", "nominalQuota": "1", "borrowingLimit": "1"},
    ]
    assert "no equivalent: root.p.c_1: maxapplications\n" in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("data: {queues.yaml: x}", "metadata: is required"),
        ("metadata: {name: yunikorn-configs}\ndata:\n  queues.yaml:\n    partitions: []", "must be a string"),
    ],
)
def test_a_mistyped_config_map_is_refused_with_the_cause(tmp_path, text, cause):
    (file := tmp_path / "q.yaml").write_text(f"kind: ConfigMap\n{text}")
    with pytest.raises(UserError, match=cause):
        run("check", file)
