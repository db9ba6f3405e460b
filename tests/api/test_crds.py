import json
from pathlib import Path

import pytest

from sluice.api import crds

DEFINITIONS = {crd["spec"]["names"]["kind"]: crd for crd in crds.definitions()}


def schemas(kind):
    return [version["schema"]["openAPIV3Schema"] for version in DEFINITIONS[kind]["spec"]["versions"]]


def fields(schema, path=""):
    for name, child in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}{name}", child
        yield from fields(child, f"{path}{name}.")


def test_the_committed_files_are_current():
    directory = Path(__file__).parents[2] / "crds"
    committed = {path.name: path.read_text(encoding="utf-8") for path in directory.glob("*.yaml")}
    generated = crds.files()
    stale = sorted(name for name in committed | generated if committed.get(name) != generated.get(name))
    assert not stale, "run: python -m sluice.api.crds crds"


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_kubectl_explain_has_words_for_every_field(kind):
    for schema in schemas(kind):
        assert schema["description"]
        undescribed = [path for path, field in fields(schema) if not field.get("description")]
        assert undescribed == ["apiVersion", "kind", "metadata"]


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_only_kinds_whose_versions_differ_need_the_webhook(kind):
    stored, *others = schemas(kind)
    differs = any(other != stored for other in others)
    assert ("conversion" in DEFINITIONS[kind]["spec"]) == differs
    assert (DEFINITIONS[kind]["metadata"]["name"] in crds.CONVERTED) == differs


def test_writing_a_workload_runs_no_cel():
    assert "x-kubernetes-validations" not in json.dumps(schemas("Workload"))


def test_the_models_empty_defaults_stay_out_of_the_schema():
    defaults = {
        path: field["default"] for path, field in fields(schemas("Workload")[0]) if "default" in field
    }
    assert defaults == {
        "spec.active": True,
        "spec.podSets.name": "main",
        "spec.podSets.count": 1,
        "status.admission.podSetAssignments.name": "main",
    }
