"""The same two jobs, as people save them."""

import gzip
import json
import re

import pytest
import yaml

from e2e.support import builders as make
from sluice.errors import UserError
from tests.tools.simulator.runs import BACKFILL, one_queue

PLAIN = "submit,runtime,cpu\n0,90,3\n30,1800,2\n"
SWF = "; Version: 2\n1 0 -1 90 3 {0}\n\n2 30 -1 1800 2 {0}\n".format(" ".join(["-1"] * 13))
SACCT = """\
JobID|JobName|Partition|Submit|Elapsed|Timelimit|NCPUS
1|batch|main|2026-03-02T09:00:00|01:30|Partition_Limit|3
1.batch|batch||2026-03-02T09:00:00|01:30||3
1.extern|extern||2026-03-02T09:00:00|01:30||3
2_1|sweep|main|2026-03-02T09:00:30|00:30:00|30:00|2
2_1.0|python||2026-03-02T09:01:30|00:29:00||2
"""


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
        ("submit,runtime,cpu\n2026-03-02 9:00,1:30,3\n2026/3/2 9:00:30,30:00,2\n", ()),
        ("submit,runtime (h),cpu\n0,0.025,3\n30,0:30,2\n", ()),
        ("submit,runtime,cpu\n1772442000000,90,3\n1772442030000,1800,2\n", ("submit=submit:ms",)),
        ("submit,runtime,cpu\n20260302090000,90,3\n20260302090030,1800,2\n", ("submit=submit:%Y%m%d%H%M%S",)),
        ("submit,runtime,cpu\n20260302,90,3\n20260332,1800,2\n", ()),
        ("JobID,submit,runtime,cpu\n7.0,0,90,3\n7.1,30,1800,2\n", ()),
        (SACCT, ()),
        (SACCT.replace("\n", "|\n"), ("name=JobName",)),
        (SWF, ()),
        ("; Universit\xe4t\x85 Paderborn\n".encode("latin-1") + SWF.encode(), ()),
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
        ("submit,runtime,cpu\n1772442000000,1,1\n", (), "milliseconds: give --column 'submit=submit:ms'"),
        ("submit,end,cpu\n1,1772442000000000,1\n", (), "microseconds: give --column 'end=end:us'"),
        (
            "submit,runtime,cpu\n20260302,1,1\n",
            (),
            "without separators: give --column 'submit=submit:%Y%m%d',",
        ),
        ("submit,runtime,cpu\n202603020900,1,1\n", (), "--column 'submit=submit:%Y%m%d%H%M',"),
        ("submit,runtime,mem\n0,1,32768m\n", (), "line 2: mem '32768m' is in thousandths of a byte"),
        ("submit,runtime,Mem (M)\n0,1,512\n", (), "for megabytes, write M or Mi"),
        (
            "Submit|Elapsed|NCPUS|ReqMem\n0|1|1|4Gn\n",
            (),
            "ReqMem '4Gn' must be multiplied by a whole number in NNodes",
        ),
        (SACCT.replace("JobID", "Other"), (), "line 3: 'batch' may be a step of a job"),
        (SACCT.replace("1|batch", '1|"batch', 1), (), "ends a quote that takes in the rows above it"),
        (SWF.encode("utf-16"), (), "line 1 is not UTF-8"),
        (SWF.replace("1800", "1e308"), (), "line 4: '1e308' is not a number"),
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
    ("header", "cell", "gibibytes"),
    [
        ("ReqMem", "4G", 4),
        ("ReqMem", "1024Mc", 4),
        ("Req Mem", "3Gn", 6),
        ("mem", "4G", 4e9 / 2**30),
        ("mem", "1181116006400m", 1.1),
    ],
)
def test_memory_is_read_as_its_writer_means_it(runs, header, cell, gibibytes):
    text = f"Submit|Elapsed|NCPUS|NNodes|{header}\n0|60|4.0|2|{cell}\n"
    result = runs.result(text, queues=[one_queue(memory="8Gi")])
    assert result["utilization"]["memory"] == pytest.approx(gibibytes / 8)


@pytest.mark.parametrize(
    ("text", "flags", "note"),
    [
        (SACCT, (), "rows left out as steps of a job, such as 1.batch: 3"),
        (SACCT, (), "30:00 is read as 30 minutes (the unit :h makes it hours) in Elapsed, Timelimit"),
        ("submit,runtime,cpu,mem\n0,1,1,4096\n", (), "all are under 1 MB (give a unit, such as :Mi): memory"),
        (SACCT, ("--queue-map=mian=cq",), "--queue-map has no effect for mian"),
    ],
)
def test_a_reading_that_could_surprise_has_a_note(runs, text, flags, note):
    assert note in runs.text(text, *flags)


def changed(old, new):
    return yaml.safe_dump_all(one_queue()).replace(old, new)


@pytest.mark.parametrize(
    "content",
    [
        changed("\n", "\r\n").encode("utf-16"),
        changed("v1beta2", "v1beta1").replace("  namespaceSelector", "  cohort: all\n  namespaceSelector"),
        changed("  name: cq", "  name: cq\n  managedFields: [{manager: kubectl}]") + "status: {newer: 1}\n",
    ],
)
def test_queues_are_read_as_tools_save_them(runs, content):
    assert runs.result(PLAIN, queues=[content])["wait"] == runs.result(PLAIN)["wait"]


@pytest.mark.parametrize(
    ("objects", "notes"),
    [
        (one_queue(BACKFILL), []),
        (one_queue() + one_queue()[1:], ["ClusterQueue cq is given 2 times, and the last counts"]),
        (
            one_queue({"sluice.dev/backfil": "true"}),
            [
                "sluice.dev/backfil on ClusterQueue cq has no effect; "
                "did you mean sluice.dev/backfill on a ClusterQueue?"
            ],
        ),
        (
            one_queue({"sluice.dev/node-fit": "true"}),
            [
                "sluice.dev/node-fit on ClusterQueue cq has no effect; "
                "did you mean sluice.dev/node-fit on a ResourceFlavor?"
            ],
        ),
        (
            [make.cluster_queue("qc", cpu=8)],
            ["Added, since the snapshot has nothing of that name to replace: ClusterQueue qc"],
        ),
        (
            [{"kind": "Configuration"}],
            ["It holds no queue, flavor or node, so the snapshot is played unchanged"],
        ),
    ],
)
def test_a_change_to_a_snapshot_that_has_no_effect_has_a_note(runs, objects, notes):
    work = make.workload("w", cpu=1)
    work["spec"]["maximumExecutionTimeSeconds"] = 60
    work["metadata"]["creationTimestamp"] = "2026-03-02T09:00:00Z"
    snapshot = json.dumps({"kind": "List", "items": [*one_queue(), make.local_queue(), work]})
    assert runs.result(snapshot, queues=[objects], suffix=".json")["notes"] == notes


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (one_queue()[1:], "ResourceFlavor default does not exist"),
        (one_queue()[:1], "holds no ClusterQueue"),
        (one_queue({"sluice.dev/backfill": "on"}), "must be true or false"),
        (one_queue(cpu="four"), "ClusterQueue cq: spec.resourceGroups[0]"),
        (
            one_queue(spec={"queuingStrategy": "StrictFIFO"}),
            "spec.queuingStrategy: unknown field; did you mean queueingStrategy?",
        ),
        (one_queue(spec={"cohort": "all"}), "spec.cohort: unknown field; did you mean cohortName?"),
        (
            one_queue(spec={"preemption": {"within_cluster_queue": "Never"}}),
            "did you mean withinClusterQueue?",
        ),
        (
            changed("nominalQuota", "borowingLimit: 1\n        nominalQuota"),
            "resources[0].borowingLimit: unknown field",
        ),
        (changed("  name: cq", "  name: cq\n  annotation: {}"), "metadata.annotation: unknown field"),
        (changed("kind: ClusterQueue", "kind: Clusterqueue"), "document 2: there is no kind Clusterqueue"),
        (one_queue(spec={1: 2}), "ClusterQueue cq: Dict key must be str"),
        ([{"kind": "Node", "metadata": {"name": "n"}, "status": "up"}], "Node n: has no status.allocatable"),
        (["text"], "document 1 is not a Kubernetes object"),
    ],
)
def test_bad_queues_are_refused_with_their_cause(runs, objects, message):
    with pytest.raises(UserError, match=re.escape(message)):
        runs.text(PLAIN, queues=[objects])
