"""The rules under which an application's workloads run in a YuniKorn queue."""

from collections.abc import Hashable
from dataclasses import dataclass

Amounts = tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True)
class UserLimit:
    """All workloads that have a limit of this name share it. They must be in one root cohort."""

    name: str
    resources: Amounts = ()
    applications: int = 0  # how many may hold quota at once; 0 is unlimited


@dataclass(frozen=True, slots=True)
class ApplicationPolicy:
    application: str
    limits: tuple[UserLimit, ...] = ()
    fair_scale: Amounts = ()  # the application that uses the least part of these goes first in its queue
    preemptible: bool = True
    preempts: bool = True  # only up to its queue's nominal quota, and never work of higher priority
    fence: str = ""  # the queue or cohort outside of which it preempts nothing

    @property
    def equivalence_key(self) -> Hashable:
        """The part of the policy that the answer to a pending workload depends on."""
        counted = any(limit.applications for limit in self.limits)
        return self.limits, self.preempts, self.fence, counted and self.application
