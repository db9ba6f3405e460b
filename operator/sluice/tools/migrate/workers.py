"""Carries MultiKueue's credentials over. Kueue and Sluice each read them in their own namespace."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from sluice.api import multikueue
from sluice.api.base import Obj
from sluice.api.conversion import convert
from sluice.api.multikueue import MultiKueueCluster
from sluice.api.resources import MULTIKUEUE_CLUSTERS, SECRETS, is_path_segment
from sluice.errors import UserError
from sluice.kube.client import Client
from sluice.kube.credentials import WorkerCredentials


@dataclass
class WorkerSecrets:
    copies: list[Obj] = field(default_factory=list)  # the Secrets to create in Sluice's namespace
    remarks: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)

    @classmethod
    async def read(cls, client: Client, clusters: Sequence[Obj], kueues: Sequence[str], sluices: str) -> Self:
        """`kueues` are the namespaces where Kueue runs, and `sluices` is Sluice's."""
        found = cls()
        for name, secret in found._secret_names(clusters):
            own = await client.get(SECRETS, sluices, secret)
            others = [await client.get(SECRETS, namespace, secret) for namespace in kueues]
            kubeconfig = _kubeconfig(own) or next(filter(None, map(_kubeconfig, others)), "")
            if own and not _kubeconfig(own):
                found.unsupported.append(f"worker {name}: {sluices} has another Secret named {secret}")
            elif not kubeconfig:
                found.remarks.append(
                    f"Worker {name} needs the Secret {secret} in {sluices}, and Kueue has none."
                )
            elif problem := _problem(kubeconfig):
                found.unsupported.append(f"the kubeconfig of worker {name}: {problem}")
            elif not own and all(copy["metadata"]["name"] != secret for copy in found.copies):
                metadata = {"name": secret, "namespace": sluices}
                found.copies.append({"metadata": metadata, "data": {multikueue.SECRET_KEY: kubeconfig}})
        return found

    def _secret_names(self, clusters: Sequence[Obj]) -> Iterator[tuple[str, str]]:
        for obj in clusters:
            cluster = MultiKueueCluster.model_validate(convert(obj, MULTIKUEUE_CLUSTERS.api_version))
            name, where = cluster.metadata.name, cluster.spec.cluster_source.kube_config
            if where is None:
                self.unsupported.append(f"worker {name}, which is reached through a ClusterProfile")
            elif where.location_type == "Path":
                self.remarks.append(
                    f"Worker {name} needs {where.location} in Sluice's pods: set extraVolumes."
                )
            elif is_path_segment(where.location):
                yield name, where.location


def _kubeconfig(secret: Obj | None) -> str:
    encoded: str = ((secret or {}).get("data") or {}).get(multikueue.SECRET_KEY, "")
    return encoded


def _problem(encoded: str) -> str:
    try:
        WorkerCredentials(b64decode(encoded))
    except UserError as error:
        return str(error)
    return ""
