"""The kinds of work that the mix lacks."""

import asyncio
import contextlib

from e2e.support import applications, frameworks
from e2e.support import builders as make
from soak import states
from soak.cluster import NAMESPACE, YUNIKORN
from soak.states import Job, Pod, item_of
from soak.users import RUN, job, pod

# An application has no flavor to keep it off the nodes of other scenarios.
_OWN_NODE = {"pool": "spark"}


async def elastic(play):
    """It asks for more than the queue has, gives way to a preemptor, grows back, and is shrunk by its user."""
    marks = {states.ELASTIC: "true", "kueue.x-k8s.io/job-min-parallelism": "1"}
    resized = await play.start(job, "elastic", 1, pods=2, annotations=marks, spec={"completions": 100})
    await play.users.patch(resized, {"spec": {"parallelism": 4}})
    await play.runs(resized, 3)
    await play.remove(await play.start(pod, "elastic", 1, priority="high"))
    await play.runs(resized, 3)
    await play.users.patch(resized, {"spec": {"parallelism": 1}})
    await play.start(pod, "elastic", 2)


async def application(play):
    """One application with task groups and one without, which do not fit in the queue together."""
    gang, plain = play.users.item(), play.users.item()
    await asyncio.gather(
        _see_application_through(
            play,
            gang,
            applications.driver(gang, YUNIKORN, nodeSelector=_OWN_NODE),
            applications.executor(gang),
        ),
        _see_application_through(play, plain, applications.task(plain, plain, YUNIKORN, cpu=2)),
    )


async def _see_application_through(play, item, *tasks):
    for task in tasks:
        metadata = task["metadata"]
        metadata["namespace"] = NAMESPACE
        metadata["labels"] |= {states.QUEUE_LABEL: YUNIKORN, states.SHARED_LABEL: ""}
        metadata.setdefault("annotations", {})[RUN] = "2"
        task["spec"]["nodeSelector"] = _OWN_NODE
    await play.users.see_through(item, tasks)
    play.users.done["application"] += 1
    application = make.manifest("sluice.dev/v1alpha1", "BatchApplication", item, namespace=NAMESPACE)
    while await play.users.get(application):
        with contextlib.suppress(RuntimeError):  # It is refused until Sluice has seen the tasks end.
            await play.users.delete(application)
        await asyncio.sleep(0.5)


async def dispatch(play):
    """Two Jobs, for which the manager has quota only in turn."""
    items, run = [play.users.item() for _ in range(2)], {RUN: "2"}
    jobs = {item: job(item, "dispatched", 2, pod_annotations=run) for item in items}
    await asyncio.gather(*(play.users.see_through(item, [each]) for item, each in jobs.items()))
    play.users.done["dispatch"] += len(jobs)


async def deployment(play):
    """Each pod queues alone, so two of the three run."""
    await _serve(play, "Deployment", "deployments", 3, {})


async def stateful_set(play):
    await _serve(play, "StatefulSet", "statefulsets", 2, {states.SHARED_LABEL: ""})


async def _serve(play, kind, queue, replicas, labels):
    """It fills its queue, gives way to a preemptor, and comes back."""
    service = make.serving(kind, play.users.item(), replicas=replicas, queue=queue)
    service["metadata"]["namespace"] = NAMESPACE
    template = service["spec"]["template"]["metadata"]
    template["labels"] = template["labels"] | {states.QUEUE_LABEL: queue} | labels
    await play.runs(await play.create(service), 2)
    await play.remove(await play.start(pod, queue, 1, priority="high"))
    await play.runs(service, 2)


async def pytorch_job(play):
    """It is preempted, starts again and succeeds. The scenario does what Kubeflow's operator would."""
    training, story = await play.submit(_pytorch_job, "pytorch"), frameworks.STORIES["PyTorchJob"]
    workers = await _start_workers(play, training)
    preemptor = await play.submit(pod, "pytorch", 2, priority="high")
    await _until_suspended(play, training, True)
    for worker in workers:
        await play.users.delete(worker)
    await play.users.until(item_of(training), lambda: not play.live(item_of(training), Pod))
    await play.users.patch(training, {"status": story.stopped}, "status")
    await play.runs(preemptor)
    await play.remove(preemptor)
    workers = await _start_workers(play, training)
    successor = await play.hold(pod, "pytorch", 2)
    for worker in workers:
        await play.users.patch(worker, {"metadata": {"annotations": {RUN: "0"}}})
    await play.runs(training, 0)
    await play.users.patch(training, {"status": story.succeeded}, "status")
    await play.runs(successor)


def _pytorch_job(item, queue):
    labels = {states.QUEUE_LABEL: queue, states.SHARED_LABEL: ""}
    workers = {"replicas": 2, "template": {"metadata": {"labels": labels}, "spec": make.pod_spec()}}
    spec, queued = {"runPolicy": {}, "pytorchReplicaSpecs": {"Worker": workers}}, {make.QUEUE_LABEL: queue}
    return make.manifest("kubeflow.org/v1", "PyTorchJob", item, namespace=NAMESPACE, labels=queued, spec=spec)


async def _until_suspended(play, training, suspended):
    item = item_of(training)
    await play.users.until(item, lambda: [each.suspended for each in play.live(item, Job)] == [suspended])


async def _start_workers(play, training):
    await _until_suspended(play, training, False)
    workers = list(frameworks.workers_of(await play.users.get(training)))
    for worker in workers:
        worker["metadata"]["namespace"] = NAMESPACE
        await play.users.create(worker)
    await play.users.patch(training, {"status": frameworks.STORIES["PyTorchJob"].running}, "status")
    await play.runs(training, len(workers))
    return workers


SCENARIOS = (elastic, application, deployment, stateful_set, pytorch_job)
