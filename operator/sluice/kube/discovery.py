"""Finds any kind that the cluster serves, by the names that kubectl takes."""

from urllib.parse import quote

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._served: dict[str, list[Obj]] = {}

    async def named(self, text: str) -> Resource:
        """Resolves TYPE[[.VERSION].GROUP], where TYPE is a singular, plural or short name."""
        word, _, group = text.lower().partition(".")
        groups = (await self._client.request("GET", "/apis"))["groups"]
        versions = [
            each["preferredVersion"]["groupVersion"]
            for each in groups
            if each["name"].startswith(group)
            or any(group == f"{served['version']}.{each['name']}" for served in each["versions"])
        ]
        for version in versions if group else ["v1", *versions]:
            try:
                served = await self._kinds(version)
            except ApiError as error:
                if error.status != 503:  # an extension API server that is down
                    raise
                continue
            for entry in served:
                if word in (entry["name"], entry["kind"].lower(), *entry.get("shortNames", ())):
                    return _resource(version, entry)
        raise UserError(f"the cluster has no kind {text!r}")

    async def of(self, reference: Obj) -> Resource | None:
        """Returns the kind of an owner reference."""
        version = reference["apiVersion"]
        served = await self._kinds(version)
        return next(
            (_resource(version, entry) for entry in served if entry["kind"] == reference["kind"]), None
        )

    async def _kinds(self, version: str) -> list[Obj]:
        if version not in self._served:
            try:
                found = await self._client.request(
                    "GET", f"/{'apis' if '/' in version else 'api'}/{quote(version)}"
                )
            except ApiError as error:
                if error.status != 404:
                    raise
                found = {}
            self._served[version] = [
                entry for entry in found.get("resources", ()) if "/" not in entry["name"]
            ]
        return self._served[version]


def _resource(api_version: str, entry: Obj) -> Resource:
    group, _, version = api_version.rpartition("/")
    return Resource(group, version, entry["kind"], entry["name"], entry["namespaced"])
