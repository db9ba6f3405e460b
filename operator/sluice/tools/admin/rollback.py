"""Re-exports `sluice.tools.migrate.rollback`."""

from sluice.tools.migrate.rollback import Rollback

__all__ = ["Rollback"]
