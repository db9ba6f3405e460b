"""`sluice completion`, completion for the kubectl plugin, and `edit` and `patch`, which run kubectl."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

from sluice.errors import UserError

UNPARSED = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
_COMPLETE = "_SLUICE_COMPLETE"
# This line ends a plugin's completions, and tells kubectl to offer no file names.
_NO_FILES = ":4"


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(ctx: typer.Context, shell: Annotated[Shell, typer.Argument()]) -> None:
    """Print a shell's completion script. Try `source <(sluice completion bash)`."""
    os.environ[_COMPLETE] = f"source_{shell}"
    ctx.find_root().command.main([], "sluice")


def complete_plugin(app: typer.Typer) -> None:
    """Prints completions for kubectl, which passes the words typed so far, with the unfinished one last."""
    words = ["sluice", *(sys.argv[1:] or [""])]
    os.environ[_COMPLETE] = "complete_bash"
    os.environ.update(COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1))
    with contextlib.suppress(SystemExit):
        app([], "sluice")
    print(_NO_FILES)


def passthrough(verb: str) -> Callable[[typer.Context], None]:
    def run(ctx: typer.Context) -> None:
        try:
            os.execvp("kubectl", ["kubectl", verb, *ctx.args])
        except FileNotFoundError:
            raise UserError(f"`sluice {verb}` runs kubectl, which is not on the PATH") from None

    run.__doc__ = f"Run `kubectl {verb}`."
    return run
