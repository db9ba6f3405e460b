"""Handles what sets the output of Slurm's `sacct -P` apart from other tables of jobs."""

import re

from sluice.tools.simulator import cells
from sluice.tools.simulator.tables import CsvTable

_NAMED_STEPS = ("batch", "extern", "interactive")
# The suffixes are powers of 1024. Older versions add whether the amount is for each CPU or each node.
_MEMORY = re.compile(r"([0-9.]+)([KMGT]?)([cn?]?)")


class Sacct:
    """Reads the table's current row. It acts only on sacct's headers, so other tables are read unchanged."""

    def __init__(self, table: CsvTable) -> None:
        self._table = table
        self._id, self._name = table.find("jobid", "jobidraw", "job_id"), table.find("jobname")
        self._nodes = table.find("nnodes", "allocnodes", "reqnodes")
        memory = table.columns.get("memory")
        self._has_reqmem = memory is not None and memory.at == table.find("reqmem", "req_mem")
        self._jobs: set[str] = set()
        self.steps = 0

    def is_step(self) -> bool:
        """Returns whether the row is a job step. A step runs inside its job's allocation, which has its own row."""
        table = self._table
        if self._id is None:
            # A step has neither a partition nor a limit. One that srun began can have any name.
            if table.cell(self._name) in _NAMED_STEPS and not (table.text("queue") or table.text("limit")):
                raise table.error(
                    f"{table.cell(self._name)!r} may be a step of a job, "
                    "and only a JobID column can tell: add it to sacct's --format"
                )
            return False
        job, _, step = table.cell(self._id).partition(".")
        if not step:
            self._jobs.add(job)
        # HTCondor numbers whole jobs 7.0 and 7.1, and has no row 7.
        found = step in _NAMED_STEPS or (step[:1].isdigit() and job in self._jobs)
        self.steps += found
        return found

    def amount(self, resource: str, text: str, unit: str) -> int | None:
        """Like `cells.amount`, but reads ReqMem as Slurm means it, and returns it for the whole job."""
        if not (resource == "memory" and self._has_reqmem and (parts := _MEMORY.fullmatch(text))):
            return cells.amount(resource, text, unit)
        each = cells.amount(resource, parts[1], f"{parts[2]}i" if parts[2] else unit)
        if not each or parts[3] not in ("c", "n"):
            return each
        column = "NCPUS" if parts[3] == "c" else "NNodes"
        cell = self._table.text("cpu") if parts[3] == "c" else self._table.cell(self._nodes)
        if (count := cells.integer(cell)) is None or count < 0:
            raise ValueError(
                f"must be multiplied by a whole number in {column}: add that to sacct's --format"
            )
        return each * count
