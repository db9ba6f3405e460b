import pytest

from sluice.tools.sandbox.demo import DemoProgress, DemoStage, progress

JOB = {"kind": "Job", "metadata": {"uid": "job"}}
ADMITTED = {"admission": {"clusterQueue": "research"}}
WAITING = {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "needs 2 more GPUs"}]}
FINISHED = ADMITTED | {"conditions": [{"type": "Finished", "status": "True"}]}


def owned(kind, status, owner="job"):
    metadata = {"ownerReferences": [{"uid": owner}]}
    return {"kind": kind, "metadata": metadata, "spec": {"nodeName": "gpu-0"}, "status": status}


@pytest.mark.parametrize(
    ("workload", "phases", "expected"),
    [
        ({}, [], DemoProgress(DemoStage.SUBMITTED)),
        (WAITING, [], DemoProgress(DemoStage.WAITING, "needs 2 more GPUs")),
        (ADMITTED, ["Running", "Pending"], DemoProgress(DemoStage.SUBMITTED)),
        (
            ADMITTED,
            ["Running", "Running"],
            DemoProgress(DemoStage.RUNNING, "on gpu-0, with the quota of research"),
        ),
        (FINISHED, ["Succeeded"], DemoProgress(DemoStage.FINISHED, "its quota is free again")),
        (FINISHED, ["Failed"], DemoProgress(DemoStage.FAILED, "has a failed pod")),
        (WAITING, ["Running"], DemoProgress(DemoStage.FAILED, "started without quota")),
        ({}, ["Succeeded"], DemoProgress(DemoStage.FAILED, "started without quota")),
    ],
)
def test_progress(workload, phases, expected):
    others = [owned("Workload", FINISHED, "other"), owned("Pod", {"phase": "Failed"}, "other")]
    pods = [owned("Pod", {"phase": phase}) for phase in phases]
    assert progress(JOB, [*others, owned("Workload", workload), *pods]) == expected
