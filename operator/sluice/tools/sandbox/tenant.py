"""Gives the sandbox the chart's roles for people, and a user who has rights in one namespace only."""

from pathlib import Path

from sluice.tools.sandbox.controlplane import ControlPlane

ROLES = Path(__file__).parent / "generated/roles.yaml"

_NAME = "tenant"  # of a ServiceAccount in the namespace default


def install_roles(plane: ControlPlane) -> None:
    plane.kubectl("create", "--validate=false", "-f", str(ROLES))


def create(plane: ControlPlane) -> Path:
    """Returns the tenant's kubeconfig."""
    subject = f"--serviceaccount=default:{_NAME}"
    plane.kubectl("create", "serviceaccount", _NAME)
    plane.kubectl("create", "rolebinding", _NAME, "--clusterrole=sluice-user", subject)
    plane.kubectl(
        "create", "clusterrolebinding", _NAME, "--clusterrole=sluice-pending-workloads-viewer", subject
    )
    return plane.write_kubeconfig(_NAME, plane.kubectl("create", "token", _NAME, "--duration=8760h").strip())
