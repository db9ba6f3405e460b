"""kubectl's flags for choosing a cluster and a namespace, defined once for every command."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

if TYPE_CHECKING:
    from sluice.kube.client import Client

Kubeconfig = Annotated[Path | None, typer.Option("--kubeconfig", help="Instead of $KUBECONFIG.")]
Context = Annotated[str | None, typer.Option("--context", help="Instead of the kubeconfig's current one.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Instead of the context's.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")]
Selector = Annotated[str, typer.Option("--selector", "-l", help="By labels, such as team=a,tier!=test.")]
OperatorConfig = Annotated[
    Path | None,
    typer.Option("--config", help="The operator's Configuration, if the cluster does not show it."),
]

_SHARED = {"namespace": Namespace, "kubeconfig": Kubeconfig, "context": Context}
_FLAGS = ("-n", "--namespace", "--kubeconfig", "--context")


@dataclass
class Session:
    client: "Client"
    given_namespace: str | None

    @cached_property
    def namespace(self) -> str:
        return self.given_namespace or self.client.credentials.namespace()

    def scope(self, all_namespaces: bool) -> str:
        return "" if all_namespaces else self.namespace


def on_cluster(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Makes a command of a coroutine that takes a Session first. It may define its own `namespace`."""
    _, *own = inspect.signature(command).parameters.values()
    names = {parameter.name for parameter in own}
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _SHARED.items()
        if name not in names
    ]

    async def connect(given: dict[str, Any]) -> None:
        from sluice.kube.client import Client
        from sluice.kube.credentials import Credentials

        async with Client(Credentials(given["kubeconfig"], given["context"])) as client:
            await command(Session(client, given["namespace"]), **{name: given[name] for name in names})

    def run(**given: Any) -> None:
        import asyncio

        asyncio.run(connect(given))

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return run


class FlagsAnywhere(TyperGroup):
    """As with kubectl, the shared flags may come before the command's name, and `-n=a` means `-n a`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        words = [part for arg in args[:end] for part in _respelt(arg)]
        leading: list[str] = []
        while words and words[0].partition("=")[0] in _FLAGS:
            taken = 1 if "=" in words[0] else 2
            leading, words = leading + words[:taken], words[taken:]
        # After the names of commands and objects but before other flags, so that a later one still wins.
        at = next((index for index, word in enumerate(words) if word.startswith("-")), len(words))
        if words[:1] == ["--help"]:
            leading = []
        return super().parse_args(ctx, [*words[:at], *leading, *words[at:], *args[end:]])


def _respelt(arg: str) -> list[str]:
    return arg.split("=", 1) if arg[:3] in ("-n=", "-o=", "-l=", "-c=", "-q=", "-f=") else [arg]
