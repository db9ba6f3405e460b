import pytest

from sluice.errors import UserError
from sluice.tools.importer import mapping

RULES = """\
- match: {labels: {team: infra}}
  skip: yes
- match:
    priorityClassName: high
    labels: {team: vision, version: 1.10}
  toLocalQueue: urgent
- match: {labels: {team: vision, spot: no}}
  toLocalQueue: 42
- match: {labels: {team: ""}}
  toLocalQueue: unowned
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "rules.yaml").write_bytes(text.encode(encoding))
    return mapping.from_file(tmp_path / "rules.yaml")


@pytest.mark.parametrize(
    ("labels", "priority_class", "expected"),
    [
        ({"team": "infra"}, None, "skip"),
        ({"team": "vision", "version": "1.10", "spot": "no"}, "high", "urgent"),
        ({"team": "vision", "version": "1.10", "spot": "no"}, "low", "42"),
        ({"team": "vision", "version": "1.1"}, "high", None),
        ({}, None, "unowned"),
    ],
)
def test_the_first_rule_that_matches_in_full_wins(tmp_path, labels, priority_class, expected):
    pod = {"metadata": {"labels": labels}, "spec": {"priorityClassName": priority_class}}
    rule = mapping.first_match(load(tmp_path, RULES), pod)
    assert (rule and ("skip" if rule.skip else rule.to_local_queue)) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_alike(tmp_path, encoding):
    assert load(tmp_path, RULES.replace("\n", "\r\n"), encoding) == load(tmp_path, RULES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no rules"),
        ("toLocalQueue: lq", "must be a list of rules"),
        ("- match: {lables: {a: b}}\n  toLocalQueue: lq", "rule 1: match.lables: unknown field"),
        ("- match:\n  labels: {a: b}\n  toLocalQueue: lq", "rule 1: labels: unknown field"),
        (
            "- skip: true\n- match: {}\n- toLocalQueue: LQ",
            "rule 2: needs toLocalQueue.*; rule 3: toLocalQueue: 'LQ'",
        ),
        ("- skip: maybe", "rule 1: skip: must be true or false"),
        ("- toLocalQueue: a\n  toLocalQueue: b", "line 2: invalid YAML: 'toLocalQueue' is given twice"),
        ("- {match: {priorityClassName: High}, skip: true}", "'High' cannot name a PriorityClass"),
        ("- match:\n    labels:\n  skip: true", "rule 1: match: labels is empty"),
        ("- {match: {labels: {}, priorityClassName: high}, skip: true}", "labels is empty"),
        ("- match:\n    priorityClassName:\n    labels: {a: b}\n  skip: true", "priorityClassName is empty"),
        ("- {match: {priorityClassName: ''}, skip: true}", "priorityClassName is empty"),
        ("- match:\n    labels:\n      team:\n  skip: true", "match.labels.team: must be a string"),
        ("- lq", "rule 1: must be a map"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        load(tmp_path, text)
