"""Turns a configuration file of either version into the v1beta2 settings that take effect."""

import typing
from collections.abc import Collection, Iterator
from typing import Any

from sluice.api import frameworks, yaml_file
from sluice.api.base import Model, Obj
from sluice.api.parse_errors import field_path, suggestion

FRAMEWORKS = ("batch/job", "pod", "deployment", "statefulset")

_V1BETA1 = "config.kueue.x-k8s.io/v1beta1"
_V1BETA2 = "config.kueue.x-k8s.io/v1beta2"

_SUPPORTED = (*FRAMEWORKS, *frameworks.SUSPENDABLE, frameworks.LEADER_WORKER_SET)
_OTHER_FRAMEWORKS = ("kubeflow.org/mxjob", "ray.io/rayservice", "workload.codeflare.dev/appwrapper")

# Kueue's fields that do nothing here, by section. Each lists its own keys, where those are fixed.
_INERT: dict[str, dict[str, str]] = {
    "": {
        "clientConnection": "qps burst",
        "controller": "groupKindConcurrency cacheSyncTimeout",
        "featureGates": "",
        "internalCertManagement": "enable webhookServiceName webhookSecretName",
        "multiKueue": "gcInterval origin workerLostTimeout dispatcherName externalFrameworks clusterProfile "
        "incrementalDispatcherConfig",
        "pprofBindAddress": "",
        "queueVisibility": "clusterQueues updateIntervalSeconds",
        "tls": "minVersion cipherSuites curvePreferences",
        "visibilityServer": "bindAddress bindPort",
    },
    "leaderElection": {"leaderElect": "", "resourceLock": "", "resourceNamespace": ""},
    "webhook": {"certDir": ""},
    "metrics": {"customLabels": ""},
    "integrations": {"externalFrameworks": "", "podOptions": "namespaceSelector podSelector"},
    "resources.deviceClassMappings": {"sources": ""},
}

_Steps = tuple[str | int, ...]


def read(text: str, model: type[Model]) -> tuple[Obj, list[str]]:
    """The settings that `model` has fields for, and warnings about the rest. A bad file raises ValueError."""
    settings = _parse(text)
    kind = settings.pop("kind", "Configuration")
    if kind == "ConfigMap":
        raise ValueError(
            "this is a ConfigMap; give the Configuration that is inside its data, as a file of its own"
        )
    if kind != "Configuration":
        raise ValueError(f"kind: must be Configuration, not {kind!r}")
    version = settings.pop("apiVersion", _V1BETA2)
    if version not in (_V1BETA1, _V1BETA2):
        raise ValueError(f"apiVersion: must be {_V1BETA2} or {_V1BETA1}, not {version!r}")
    switched_off = _take_switches(settings, version)
    warnings = [*_sift(settings, model, ()), *_sift_frameworks(settings.get("integrations"))]
    return {key: value for key, value in settings.items() if key not in switched_off}, warnings


def _parse(text: str) -> Obj:
    documents = yaml_file.parse(text)
    if len(documents) > 1:
        raise ValueError(f"holds {len(documents)} YAML documents; give the Configuration alone")
    if documents and not isinstance(documents[0], dict):
        raise ValueError("must be a map of settings, such as 'namespace: sluice-system'")
    return documents[0] if documents else {}


def _take_switches(settings: Obj, version: str) -> list[str]:
    """Removes v1beta1's `enable` switches and applies its defaults. Returns the sections that are off."""
    off = []
    for name in ("waitForPodsReady", "fairSharing"):
        section = settings.get(name)
        if not isinstance(section, dict):
            continue
        if version == _V1BETA2:
            if "enable" in section:
                raise ValueError(
                    f"{name}.enable: exists only in {_V1BETA1}; in v1beta2 the section turns it on"
                )
            continue
        enable = section.pop("enable", None)
        if not isinstance(enable, bool | None):
            raise ValueError(f"{name}.enable: must be true or false, not {enable!r}")
        if not enable:
            off.append(name)
        elif name == "waitForPodsReady":
            defaults = {"timeout": "5m", "blockAdmission": True}
            section.update({key: value for key, value in defaults.items() if section.get(key) is None})
    return off


def _sift(value: Any, model: type[Model], steps: _Steps) -> Iterator[str]:
    """Refuses unknown fields and warns of inert ones. Wrong types are left for the model to report."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict):
                yield from _sift(item, model, (*steps, index))
    if not isinstance(value, dict):
        return
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    inert = _INERT.get(".".join(step for step in steps if isinstance(step, str)), {})
    _refuse_unknown(value, [*fields, *inert], steps)
    for key, item in value.items():
        if key in inert:
            if inert[key] and isinstance(item, dict):
                _refuse_unknown(item, inert[key].split(), (*steps, key))
            yield f"{field_path((*steps, key))}: has no effect in Sluice"
        elif inner := _model_in(fields[key]):
            yield from _sift(item, inner, (*steps, key))


def _model_in(annotation: Any) -> type[Model] | None:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)


def _refuse_unknown(section: Obj, known: Collection[str], steps: _Steps) -> None:
    for key in section:
        if key not in known:
            raise ValueError(
                f"{field_path((*steps, str(key)))}: unknown field; {suggestion(str(key), known)}"
            )


def _sift_frameworks(integrations: Any) -> Iterator[str]:
    if not isinstance(integrations, dict) or not isinstance(names := integrations.get("frameworks"), list):
        return
    for name in names:
        if name not in _SUPPORTED + _OTHER_FRAMEWORKS:
            hint = suggestion(str(name), _SUPPORTED + _OTHER_FRAMEWORKS)
            raise ValueError(f"integrations.frameworks: unknown framework {name!r}; {hint}")
    if others := [name for name in names if name in _OTHER_FRAMEWORKS]:
        yield f"integrations.frameworks: not supported yet, and so not queued: {', '.join(others)}"
    # As in Kueue, an empty list asks for the default.
    integrations["frameworks"] = [name for name in _SUPPORTED if name in names] if names else None
