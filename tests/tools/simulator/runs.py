"""Runs `sluice simulate` on files that a test writes."""

import json
from itertools import count

import yaml
from typer.testing import CliRunner

from e2e.support import builders as make
from sluice.tools.cli.main import app

BACKFILL = {"sluice.dev/backfill": "true"}


def one_queue(annotations=None, spec=None, cpu=4, **quotas):
    return [make.flavor(), make.cluster_queue(annotations=annotations, spec=spec, cpu=cpu, **quotas)]


class Runs:
    def __init__(self, directory):
        self.directory, self._numbers = directory, count()

    def file(self, content, suffix):
        path = self.directory / f"f{next(self._numbers)}{suffix}"
        text = content if isinstance(content, str | bytes) else yaml.safe_dump_all(content)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return str(path)

    def text(self, jobs, *flags, queues=None, suffix=".csv"):
        args = ["simulate", "--jobs", self.file(jobs, suffix), *flags]
        for objects in queues or [one_queue()]:
            args += ["--queues", self.file(objects, ".yaml")]
        done = CliRunner().invoke(app, args, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    def report(self, jobs, *flags, **options):
        return json.loads(self.text(jobs, "-o", "json", *flags, **options))

    def result(self, jobs, *flags, **options):
        (result,) = self.report(jobs, *flags, **options)["results"]
        return result
