"""What `explain`, `list` and the dashboard cost over a deep queue, without a cluster.

python -m benchmarks.dashboard [PODS]
"""

import gc
import sys
import time
from contextlib import contextmanager

import orjson
from sluice.tools.explain.drafts import make_workloads
from sluice.tools.explain.explainer import Explainer

from e2e.support import builders as make
from sluice.api import conditions, keys
from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.tools.cli.connection import YOUNG_OBJECTS
from sluice.tools.cluster_copy import FILE_KINDS, ClusterCopy
from sluice.tools.dashboard.overview import build_overview
from sluice.tools.dashboard.usage import UsageHistory
from sluice.tools.dashboard.views import Views
from sluice.tools.explain.cache import ExplanationCache

QUEUES = 10


def cluster(pods):
    yield make.manifest("v1", "Namespace", "n")
    yield make.flavor()
    for index in range(QUEUES + 1):
        yield make.cluster_queue(f"q{index}", spec={"cohortName": "all" if index else "apart"}, cpu=100)
        yield make.local_queue(f"q{index}", f"q{index}", namespace="n")
    for index in range(pods):
        labels = {keys.MANAGED: "true", keys.MAX_EXECUTION_TIME: str(600 + index % 7 * 300)}
        spec = {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
        queue = f"q{1 + index % QUEUES}" if index else "q0"
        pod = make.pod(f"p{index}", queue=queue, namespace="n", labels=labels, spec=spec, cpu=1 + index % 4)
        pod["metadata"]["creationTimestamp"] = conditions.timestamp(time.time())
        yield pod


def as_stored(pods):
    """By kind, as JSON. Each pod has the Workload that the operator would make."""
    copy = ClusterCopy.of_objects(Configuration(), cluster(pods))
    make_workloads(copy, time.time())
    return {kind: [orjson.dumps(r.load()) for r in copy.store.all(kind)] for kind in FILE_KINDS.values()}


@contextmanager
def timed(title):
    gc.collect()
    started = time.process_time()
    yield
    print(f"{title}: {time.process_time() - started:.2f} s of CPU")


def main(pods):
    gc.set_threshold(YOUNG_OBJECTS)
    stored = as_stored(pods)
    for title, place in ((f"explain the last of {pods:,} pods", -1), ("explain one in another cohort", 0)):
        with timed(title):
            objects = (orjson.loads(packed) for found in stored.values() for packed in found)
            copy = ClusterCopy.of_objects(Configuration(), objects)
            key = [record.key for record in copy.store.all(WORKLOADS)][place]
            answer = Explainer(copy, [], time.time()).about_workloads({key}, [key])[key]
        assert answer.starts_in_seconds is not None, answer
    cache = ExplanationCache()
    for title in ("the first overview, or a list of them all", "a later overview"):
        with timed(title):
            overview = build_overview(ClusterCopy.of_objects(Configuration(), []), stored, [], (), cache)
    views = Views(overview, UsageHistory())
    for title, query in (("first page", {}), ("later page", {"page": "100"}), ("search", {"q": "p99 q9"})):
        with timed(title):
            orjson.dumps(views.page(query))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30_000)
