"""What a pod's PersistentVolumeClaims ask of the cluster and of its node."""

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import NodeInfo, Volume
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import Key


def bound_volumes(model: NodeCache, shape: PodShape) -> list[Volume]:
    claims = (model.volume_claims.get(Key(shape.namespace, name)) for name in shape.volumes)
    volumes = (model.volumes.get(claim.volume) for claim in claims if claim)
    return [volume for volume in volumes if volume is not None]


class VolumeFilter:
    """The volumes of `count` pods of one shape."""

    def __init__(self, model: NodeCache, shape: PodShape, count: int) -> None:
        self._model = model
        self.blocker: str | None = None  # what stops the pods on every node
        self.unjudged: list[str] = []
        self.attachments = {(v.driver, v.handle) for v in bound_volumes(model, shape) if v.driver}
        for name in shape.volumes:
            key = Key(shape.namespace, name)
            claim = model.volume_claims.get(key)
            if claim is None:
                self.blocker = f"PersistentVolumeClaim {name} does not exist"
            elif claim.deleting:
                self.blocker = f"PersistentVolumeClaim {name} is being deleted"
            elif claim.exclusive and (users := count + self._users(key)) > 1:
                self.blocker = f"PersistentVolumeClaim {name} is ReadWriteOncePod, and {users} pods want it"
            elif not claim.volume and model.delayed_binding.get(claim.storage_class):
                self.unjudged.append(f"PersistentVolumeClaim {name}, which is bound once its pod has a node")
            elif model.volumes.get(claim.volume) is None:
                self.blocker = f"PersistentVolumeClaim {name} is not bound to a volume"

    def _users(self, key: Key) -> int:
        def count(state: NodeInfo) -> int:
            shapes = (occupant.shape for occupant in state.occupants.values())
            return sum(key.name in shape.volumes and shape.namespace == key.namespace for shape in shapes)

        return sum(self._model.table(("volume users", key), count).values())

    def attachable(self, state: NodeInfo) -> bool:
        """Whether the node's CSI drivers can attach the volumes that it does not have already."""
        limits = self._model.attach_limits.get(state.name) or {}
        wanted = {attachment for attachment in self.attachments if attachment[0] in limits}
        if not wanted:
            return True
        shapes = [occupant.shape for occupant in state.occupants.values() if occupant.shape.volumes]
        attached = {(v.driver, v.handle) for shape in shapes for v in bound_volumes(self._model, shape)}
        drivers = [driver for driver, _ in attached | wanted]
        return all(drivers.count(driver) <= limits[driver] for driver, _ in wanted - attached)
