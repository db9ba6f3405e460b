"""How long the dashboard takes over 10,000 Workloads, without a cluster: python -m benchmarks.dashboard"""

import time

import orjson

from e2e.support import builders as make
from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.dashboard.usage import Usage
from sluice.dashboard.views import Views
from sluice.explain.inquiry import Inquiry
from sluice.overview import quota_tree
from sluice.overview.survey import Overview, Work
from sluice.replica import Replica

QUEUES, WORKLOAD_COUNT = 10, 10_000


def cluster():
    yield make.manifest("v1", "Namespace", "n")
    yield make.flavor()
    for index in range(QUEUES):
        yield make.cluster_queue(f"q{index}", spec={"cohortName": "all"}, cpu=100)
        yield make.local_queue(f"q{index}", f"q{index}", namespace="n")
    for index in range(WORKLOAD_COUNT):
        spec = {"priority": 0, "maximumExecutionTimeSeconds": 600 + index % 7 * 300}
        yield make.workload(
            f"w{index}", queue=f"q{index % QUEUES}", namespace="n", spec=spec, cpu=1 + index % 4
        )


def main():
    objects, started = list(cluster()), time.process_time()
    replica = Replica.of_objects(Configuration(), objects)
    replica.settle()
    overview = Overview(time.time(), quota_tree.counted(replica), [], [])
    records = replica.mirror.all(WORKLOADS)
    answers = Inquiry(None, replica, [], overview.at).about_workloads([r.load() for r in records], ())
    overview.work = {record.key: Work(record, answers[record.key]) for record in records}
    estimated = sum(answer.starts_in_seconds is not None for answer in answers.values())
    print(f"overview, with {estimated:,} estimates: {time.process_time() - started:.1f} s of CPU")
    views = Views(overview, Usage())
    for title, query in (("first page", {}), ("later page", {"page": "100"}), ("search", {"q": "w99 q9"})):
        started = time.process_time()
        size = len(orjson.dumps(views.page(query)))
        print(f"{title}: {(time.process_time() - started) * 1000:.0f} ms, {size // 1000} kB")


if __name__ == "__main__":
    main()
