"""A copy of the package with bugs put in, to show that the checker can fail."""

import shutil
from pathlib import Path

import sluice

_BUGS = {
    # Quota overrun: it forgets what it has admitted.
    "state/workload_sync.py": """
WorkloadSync._reserve = lambda self, view, workload, tracked: self._remove(view.key, tracked, view.state)
""",
    # Half-started gangs, which also get stuck, and pods that are deleted for no reason.
    "kube/client.py": """
from sluice.kube.client import ApiError

_perform = perform


async def perform(client, write):
    name = write.obj["metadata"]["name"]
    if write.resource.kind == "Pod" and "schedulingGates" in getattr(write, "patch", {}).get("spec", {}):
        if name.endswith("-1"):
            raise ApiError(0, "Sabotage", "not this one")
        if name.endswith("7"):
            write = Delete(write.resource, write.obj)
    return await _perform(client, write)
""",
}


def broken_build(directory):
    """Returns the environment that makes a process run it."""
    copy = shutil.copytree(Path(sluice.__file__).parent, directory / "broken/sluice")
    for module, bug in _BUGS.items():
        (copy / module).write_text((copy / module).read_text() + bug)
    return {"PYTHONPATH": str(copy.parent)}
