"""The same two jobs, as people save them."""

import gzip
import re

import pytest

from sluice.errors import UserError
from tests.simulator.runs import one_queue

PLAIN = "submit,runtime,cpu\n0,90,3\n30,1800,2\n"
SWF = "; Version: 2\n1 0 -1 90 3 {0}\n\n2 30 -1 1800 2 {0}\n".format(" ".join(["-1"] * 13))


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (PLAIN, ()),
        ("\ufeffSUBMIT;Run Time;CPUs\r\n0;90,0;3\r\n\r\n;;\r\n30;1800;2\r\n", ()),
        ("Jobs of March, all users\n\nsubmit\truntime\tcpu\n30\t1800\t2\n0\t90\t3\n", ()),
        ("sep=;\nsubmit;runtime (min);cpu_milli\n0;1,5;3000\n30;30;2000\n", ()),
        ("submit,runtime,cpu\n2026-03-02 09:00,1m30s,3000m\n2026-03-02T10:00:30+01:00,00:30:00,2\n", ()),
        ("Submit|Start|End|NCPUS\n0|500|590|3\n30|900|2700|2\n", ()),
        ("submit,runtime,pods,cpu\n0,90,3,1\nsubmit,runtime,pods,cpu\n30,1800,4,0.5\n", ()),
        ("a,b,c\n0,1.5,3000\n30000,30,2000\n", ("submit=A:ms", "runtime=b:min", "cpu=c:m")),
        ("at,runtime,cpu\n2/3/26 9:00:00,90,3\n2/3/26 9:00:30,1800,2\n", ("submit=at:%d/%m/%y %H:%M:%S",)),
        ("name,submit,runtime,cpu\na,0,90,3\nb,30,1800,2\nTotal,30,1890,5\n", ()),
        (SWF, ()),
    ],
)
def test_every_spelling_gives_the_same_result(runs, text, flags):
    result = runs.result(text, *(f"--column={flag}" for flag in flags))
    assert result["wait"] == {"jobs": 2, "mean": 30, "p95": 60, "longest": 60}
    assert result["utilization"]["cpu"] == pytest.approx((3 * 90 + 2 * 1800) / (4 * 1890))


def test_what_a_trace_does_not_know_is_skipped_and_counted(runs):
    rest = " ".join(["-1"] * 13)
    text = SWF + f"3 40 -1 -1 1 {rest}\n4 40 -1 5 -1 {rest}\n5 -1 -1 5 1 {rest}\n"
    report = runs.report(gzip.compress(text.encode()), suffix=".swf.gz")
    assert (report["jobs"], sorted(report["skipped"].values())) == (2, [1, 1, 1])
    assert runs.report(text, "--default-runtime=1m", suffix=".swf")["jobs"] == 3
    assert "default: pods in 1" in runs.text("submit,runtime,cpu,pods\n0,1,1,N/A\n")
    assert "Skipped 1 job: no processors" in runs.text(text, suffix=".swf")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", (), "is empty"),
        ("submit,runtime,cpu\n", (), "holds no job"),
        ("when,runtime,cpu\n0,1,1\n", (), "cannot find the submit time"),
        (PLAIN + "01/02/2026,1,1\n", (), "line 4: submit '01/02/2026' is neither a number nor a date"),
        (PLAIN + '0,"1,234",1\n', (), "line 4: runtime '1,234' has a comma that may mark"),
        ("submit;runtime;cpu\n0;1.800;2\n", (), "line 2: runtime '1.800' has a point that may mark"),
        ("submit,runtime,cpu\n46083.375,1,1\n", (), "may hold a spreadsheet's day numbers"),
        (PLAIN + "0,1,lots\n", (), "line 4: cpu 'lots' is not an amount"),
        (PLAIN + "0,1,5,1\n", (), "line 4: has 4 cells, but the header has 3"),
        ("submit,runtime,cpu,CPU\n0,1,1,2\n", (), "two columns are 'cpu'"),
        (PLAIN.encode("utf-16"), (), "is not UTF-8"),
        (SWF + "3 40 -1 5\n", (), "line 5: has 4 fields, but SWF has 18"),
        (PLAIN, ("--column=cpu=cores",), "cannot find the column 'cores'"),
        (PLAIN, ("--column=cpu=cpu:hours",), "'hours' is no unit for cpu"),
        (PLAIN, ("--column=colour=cpu",), "there is no field 'colour'"),
        (PLAIN, ("--queue-map=*=nowhere",), "--queue-map names 'nowhere'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(runs, text, flags, message):
    with pytest.raises(UserError, match=re.escape(message)):
        runs.text(text, *flags)


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (one_queue()[1:], "ResourceFlavor default does not exist"),
        (one_queue()[:1], "holds no ClusterQueue"),
        (one_queue({"sluice.dev/backfill": "on"}), "must be true or false"),
        (one_queue(cpu="four"), "ClusterQueue cq: spec.resourceGroups[0]"),
        (["text"], "document 1 is not a Kubernetes object"),
    ],
)
def test_bad_queues_are_refused_with_their_cause(runs, objects, message):
    with pytest.raises(UserError, match=re.escape(message)):
        runs.text(PLAIN, queues=[objects])
