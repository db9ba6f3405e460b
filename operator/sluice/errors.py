"""The one exception that reaches people as a line of text."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Something that whoever runs Sluice can fix. The message names the cause, with no traceback."""


@contextmanager
def as_user_error(subject: object) -> Iterator[None]:
    """Turns a ValueError into a UserError that names the file or flag at fault."""
    try:
        yield
    except ValueError as error:
        raise UserError(f"{subject}: {error}") from None
