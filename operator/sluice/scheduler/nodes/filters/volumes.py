"""The filters for PersistentVolumeClaims: binding, ReadWriteOncePod and the attach limits of CSI drivers."""

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import NodeInfo, Volume
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import Key


def bound_volumes(cache: NodeCache, shape: PodShape) -> list[Volume]:
    claims = (cache.volume_claims.get(Key(shape.namespace, name)) for name in shape.volumes)
    volumes = (cache.volumes.get(claim.volume) for claim in claims if claim)
    return [volume for volume in volumes if volume is not None]


class VolumeFilter:
    """Checks the volumes of `count` pods of one shape."""

    def __init__(self, cache: NodeCache, shape: PodShape, count: int) -> None:
        self._cache = cache
        self.blocker: str | None = None  # what keeps the pods off every node
        self.unmodeled: list[str] = []
        self.attachments = {(v.driver, v.handle) for v in bound_volumes(cache, shape) if v.driver}
        for name in shape.volumes:
            key = Key(shape.namespace, name)
            if (claim := cache.volume_claims.get(key)) is None:
                self.blocker = f"PersistentVolumeClaim {name} does not exist"
            elif claim.deleting:
                self.blocker = f"PersistentVolumeClaim {name} is being deleted"
            elif claim.exclusive and (users := count + self._pods_using(key)) > 1:
                self.blocker = f"PersistentVolumeClaim {name} is ReadWriteOncePod, and {users} pods want it"
            elif not claim.volume and cache.delayed_binding.get(claim.storage_class):
                self.unmodeled.append(f"PersistentVolumeClaim {name}, which is bound once its pod has a node")
            elif cache.volumes.get(claim.volume) is None:
                self.blocker = f"PersistentVolumeClaim {name} is not bound to a volume"

    def _pods_using(self, claim: Key) -> int:
        def count(info: NodeInfo) -> int:
            shapes = (pod.shape for pod in info.pods.values())
            return sum(claim.name in shape.volumes and shape.namespace == claim.namespace for shape in shapes)

        return sum(self._cache.map_nodes(("volume users", claim), count).values())

    def attachable(self, info: NodeInfo) -> bool:
        """Returns whether the node's CSI drivers can attach the volumes that it does not have already."""
        limits = self._cache.attach_limits.get(info.name) or {}
        if not (wanted := {(driver, handle) for driver, handle in self.attachments if driver in limits}):
            return True
        shapes = [pod.shape for pod in info.pods.values() if pod.shape.volumes]
        attached = {(v.driver, v.handle) for shape in shapes for v in bound_volumes(self._cache, shape)}
        drivers = [driver for driver, _ in attached | wanted]
        return all(drivers.count(driver) <= limits[driver] for driver, _ in wanted - attached)
