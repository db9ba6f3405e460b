"""The terms on which an application's workloads run in a YuniKorn queue."""

from collections.abc import Hashable
from dataclasses import dataclass

Amounts = tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True)
class UserLimit:
    """Shared by all workloads that have one of this name. They must be in one quota tree."""

    name: str
    resources: Amounts = ()
    applications: int = 0  # how many may hold quota at once; 0 is unlimited


@dataclass(frozen=True, slots=True)
class ApplicationPolicy:
    application: str
    limits: tuple[UserLimit, ...] = ()
    fair_scale: Amounts = ()  # if given, the application that uses least of these goes first in its queue
    preemptible: bool = True
    preempts: bool = True  # only up to its queue's nominal quota, and never work of higher priority
    fence: str = ""  # the queue or cohort outside of which it preempts nothing

    @property
    def equivalence_key(self) -> Hashable:
        """All of it that the verdict on a waiting workload depends on."""
        counted = any(limit.applications for limit in self.limits)
        return self.limits, self.preempts, self.fence, counted and self.application
