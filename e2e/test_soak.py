"""The soak, cut down to about a minute. Its verdict depends on no speed."""

import subprocess
import sys

import pytest

from deploy.generate import ROOT

pytestmark = pytest.mark.sandbox


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("--workloads=300 --faults=10", "No rule was broken"),
        ("--workloads=60 --faults=0 --patience=15 --broken", "The checker caught the broken build"),
    ],
)
def test_soak(flags, verdict):
    done = subprocess.run(
        [sys.executable, "-m", "soak", *flags.split()], cwd=ROOT, text=True, capture_output=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, [verdict]), done.stdout + done.stderr
