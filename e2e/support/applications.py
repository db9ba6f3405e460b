"""Pods and queues as they are written for YuniKorn."""

import json

import yaml

from e2e.support import builders

Y = "yunikorn.apache.org/"


def task(name, application="app", queue="root.a", *, labels=None, annotations=None, spec=None, **options):
    marks = {key: value for key, value in {"applicationId": application, "queue": queue}.items() if value}
    spec = {"schedulerName": "yunikorn"} | (spec or {})
    return builders.pod(
        name, queue=None, labels=marks | (labels or {}), annotations=annotations, spec=spec, **options
    )


def driver(application, queue="root.a", *, executors=1, parameters="", **fields):
    """Of one CPU. It reserves two for each executor. `fields` are added to both task groups."""
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": 1}, **fields},
        {"name": "executor", "minMember": executors, "minResource": {"cpu": 2}, **fields},
    ]
    annotations = {
        Y + "task-groups": json.dumps(groups),
        Y + "task-group-name": "driver",
        Y + "schedulingPolicyParameters": parameters,
    }
    return task(f"{application}-driver", application, queue, annotations=annotations)


def executor(application, suffix="", cpu=2):
    annotations = {Y + "task-group-name": "executor"}
    return task(f"{application}-executor{suffix}", application, None, annotations=annotations, cpu=cpu)


def leaf(name, most=None, guaranteed=None, **fields):
    """The amounts are CPUs."""
    amounts = {key: {"vcore": cpu} for key, cpu in {"max": most, "guaranteed": guaranteed}.items() if cpu}
    return {"name": name, "resources": amounts, **fields}


def queues_yaml(*queues, rules=(), acl="*"):
    root = {"name": "root", "submitacl": acl, "queues": list(queues)}
    return yaml.safe_dump(
        {"partitions": [{"name": "default", "placementrules": list(rules), "queues": [root]}]}
    )
