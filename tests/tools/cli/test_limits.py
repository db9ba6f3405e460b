"""Every reader of users' files refuses what is past its limit, and says which limit."""

import base64
import gzip

import pytest
from typer.testing import CliRunner

from sluice.api import limits, yaml_file
from sluice.api.config import Configuration
from sluice.config_file import load_configuration, parse_configuration
from sluice.errors import UserError
from sluice.tools.cli.main import app
from sluice.tools.explain.manifests import read_manifests
from sluice.tools.importer import mapping
from sluice.tools.sandbox import examples
from sluice.translate.yunikorn import configmaps, validation

JOBS = examples.DIRECTORY / "simulation/jobs.csv"
QUEUES = examples.DIRECTORY / "simulation/fifo.yaml"


def run(*args):
    CliRunner().invoke(app, [*map(str, args)], catch_exceptions=False)


def ladder(first, rung, rungs):
    """Each anchor after the first is `rung`, in which @ is an alias of the anchor before."""
    later = (f"a{n + 1}: &a{n + 1} {rung.replace('@', f'*a{n}')}\n" for n in range(rungs))
    return f"a0: &a0 {first}\n{''.join(later)}"


def packed(mebibytes, filler=b" "):
    return gzip.compress(filler * limits.MIB) * mebibytes


READERS = {
    "simulate --queues": lambda path: run("simulate", "--jobs", JOBS, "--queues", path),
    "simulate --nodes": lambda path: run("simulate", "--jobs", JOBS, "--queues", QUEUES, "--nodes", path),
    "simulate --jobs": lambda path: run("simulate", "--jobs", path),
    "queues check": lambda path: run("queues", "check", path),
    "explain -f": lambda path: read_manifests(path, "default", Configuration()),
    "import": mapping.from_file,
    "--config": load_configuration,
    "the chart's ConfigMap": lambda path: parse_configuration(path.read_text(), "sluice"),
    "YuniKorn's ConfigMap": lambda path: validation.load(path.read_text()),
}


@pytest.mark.parametrize("reader", READERS)
def test_no_reader_expands_aliases_without_bound(tmp_path, reader):
    (path := tmp_path / "f.yaml").write_text(ladder("[]", "[@, @, @, @, @, @, @, @, @, @]", 30))
    with pytest.raises((UserError, ValueError), match=r"line 7: .*more than 2,000,000 characters"):
        READERS[reader](path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(ladder("{a: b}", "{<<: [@, @]}", 60), "aliases expand", id="merges"),
        pytest.param(ladder("x" * 30_000, "[@, @, @]", 5), "aliases expand", id="long text"),
        pytest.param("---\n".join([ladder("[]", "[@, @]", 17)] * 4), "aliases expand", id="many documents"),
        pytest.param("a: &a {b: *a}", r"the alias \*a is inside its own anchor", id="cycle"),
        pytest.param(ladder("[]", "[@]", 300), "200 levels is the limit", id="deep by aliases"),
        pytest.param("- " * 5000, "200 levels is the limit", id="deep"),
    ],
)
def test_each_way_to_grow_is_bounded(text, cause):
    with pytest.raises(ValueError, match=cause):
        yaml_file.parse(text)


def test_ordinary_aliases_and_merges_are_read():
    text = "- &small {cpu: 1, memory: 2}\n" + "- {<<: *small, cpu: 3}\n" * 100
    assert yaml_file.parse(text) == [[{"cpu": 1, "memory": 2}, *[{"cpu": 3, "memory": 2}] * 100]]


@pytest.mark.parametrize(
    ("reader", "name", "mebibytes", "filler", "cause"),
    [
        ("simulate --jobs", "f.csv.gz", 2000, b" ", "more than 512 MiB"),
        ("simulate --jobs", "f.csv.gz", 5, b"\n", "more than 5,000,000 lines"),
        ("simulate --queues", "f.yaml.gz", 65, b"#", "more than 64 MiB"),
        ("explain -f", "f.yaml.gz", 65, b"#", "more than 64 MiB"),
        ("queues check", "f.yaml.gz", 5, b"#", "more than 4 MiB"),
        ("import", "f.yaml.gz", 5, b"#", "more than 4 MiB"),
        ("--config", "f.yaml.gz", 5, b"#", "more than 4 MiB"),
    ],
)
def test_a_file_past_its_limit_is_refused(tmp_path, reader, name, mebibytes, filler, cause):
    (path := tmp_path / name).write_bytes(packed(mebibytes, filler))
    with pytest.raises(UserError, match=cause):
        READERS[reader](path)


def test_a_config_map_is_unpacked_only_up_to_the_limit():
    def config_map(keys):
        data = dict.fromkeys(keys, base64.b64encode(packed(9, b"#")).decode())
        return {"metadata": {"name": configmaps.CONFIGS}, "binaryData": data}

    with pytest.raises(ValueError, match=r"with b\.gz in yunikorn-configs, .* more than 16 MiB"):
        configmaps.settings_of([config_map(["a.gz", "b.gz"])])
    with pytest.raises(ValueError, match="more than 4 MiB"):
        validation.load(configmaps.settings_of([config_map(["queues.yaml.gz"])]).text)


def test_a_damaged_archive_is_refused_with_the_cause(tmp_path):
    (path := tmp_path / "f.csv.gz").write_bytes(packed(1)[:10] + b"\xff" * 50)
    with pytest.raises(UserError, match=r"f\.csv\.gz: cannot be read: .*decompressing"):
        READERS["simulate --jobs"](path)
