"""What keeps an administrator's first queues from going wrong: `init`, the warnings and the doctor."""

import json
import re

from e2e.support import builders as make
from e2e.support.waits import eventually
from sluice.tools.sandbox import nodes as simulated


def warnings(cluster, obj):
    done = cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(obj))
    return done.stderr


def test_applying_a_mistake_warns_and_refuses_nothing(cluster, nodes):
    nodes(simulated.gpu_node(0))
    cluster.create(make.flavor(), make.cluster_queue(spec={"cohortName": "research"}, cpu=1))
    older = make.cluster_queue("typo", spec={"cohort": "reserch"}, memory="64m", gpu=400)
    older["apiVersion"] = "kueue.x-k8s.io/v1beta1"
    expected = "(?s)ClusterQueue typo: cohort reserch is one letter.*in millibytes.*far above the 4 of"
    eventually(lambda: re.search(expected, warnings(cluster, older)))
    annotated = cluster.kubectl("annotate", "resourceflavor/default", "sluice.dev/nodefit=true")
    assert "did you mean sluice.dev/node-fit" in annotated.stderr
    created = cluster.sluice("create", "rf", "spot", "--node-labels=pool=spot", "--dry-run=server")
    assert created.stderr.startswith("warning: ResourceFlavor spot: flavor spot matches no node")
