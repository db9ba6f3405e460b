"""Re-exports `sluice.text.printable`."""

from sluice.text import printable as harmless

__all__ = ["harmless"]
