"""The one exception that reaches people as a line of text."""


class UserError(Exception):
    """Something that whoever runs Sluice can fix. The message names the cause, with no traceback."""
