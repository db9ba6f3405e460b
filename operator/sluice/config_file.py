"""Reads the configuration file, of either version, into the v1beta2 settings that take effect."""

import typing
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sluice.api import feature_gates, yaml_file
from sluice.api.base import Model, Obj
from sluice.api.config import Configuration
from sluice.api.parse_errors import describe, field_path, suggestion
from sluice.errors import UserError
from sluice.jobs import registry

_V1BETA1 = "config.kueue.x-k8s.io/v1beta1"
_V1BETA2 = "config.kueue.x-k8s.io/v1beta2"

# Kueue has integrations for these, and Sluice has none.
_UNSUPPORTED_FRAMEWORKS = ("kubeflow.org/mxjob",)

# Kueue's fields that have no effect here, by section. Each lists its own keys, where those are fixed.
_IGNORED_FIELDS: dict[str, dict[str, str]] = {
    "": {
        "clientConnection": "qps burst",
        "controller": "groupKindConcurrency cacheSyncTimeout",
        "internalCertManagement": "enable webhookServiceName webhookSecretName",
        "pprofBindAddress": "",
        "queueVisibility": "clusterQueues updateIntervalSeconds",
        "tls": "minVersion cipherSuites curvePreferences",
        "visibilityServer": "bindAddress bindPort",
    },
    "leaderElection": {"leaderElect": "", "resourceLock": "", "resourceNamespace": ""},
    "multiKueue": {"gcInterval": "", "externalFrameworks": "", "clusterProfile": ""},
    "webhook": {"certDir": ""},
    "metrics": {"customLabels": ""},
    "integrations": {"podOptions": "namespaceSelector podSelector"},
    "resources.deviceClassMappings": {"sources": ""},
}

_Steps = tuple[str | int, ...]


def load_configuration(path: Path | None) -> tuple[Configuration, list[str]]:
    """Returns the settings in a file, and warnings about those without effect. No file gives the defaults."""
    if path is None:
        return Configuration(), []
    try:
        text = yaml_file.text(path)
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    return parse_configuration(text, str(path))


def parse_configuration(text: str, source: str) -> tuple[Configuration, list[str]]:
    """Like `load_configuration`, for text. Each warning, and any UserError, starts with `source`."""
    built_in = [each.name for each in registry.INTEGRATIONS if each.name]
    try:
        settings, warnings = _read(text, built_in)
        configuration = Configuration.model_validate(settings, context=built_in)
        _refuse_queued_twice(configuration)
        warnings += feature_gates.without_effect(configuration.feature_gates)
        return configuration, [f"{source}: {each}" for each in warnings]
    except ValidationError as error:
        cause = "; ".join(describe(error))
    except ValueError as error:
        cause = str(error)
    raise UserError(" ".join(f"{source}: {cause}".splitlines()))


def document_of(configuration: Configuration) -> Obj:
    """Returns what a file would hold to give this configuration."""
    settings = configuration.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
    return {"apiVersion": _V1BETA2, "kind": "Configuration", **settings}


def _read(text: str, built_in: list[str]) -> tuple[Obj, list[str]]:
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
    switched_off = _pop_enable_switches(settings, version)
    warnings = [
        *_check_fields(settings, Configuration, ()),
        *_check_frameworks(settings.get("integrations"), built_in),
    ]
    return {key: value for key, value in settings.items() if key not in switched_off}, warnings


def _parse(text: str) -> Obj:
    documents = yaml_file.parse(text)
    if len(documents) > 1:
        raise ValueError(f"holds {len(documents)} YAML documents; give the Configuration alone")
    if documents and not isinstance(documents[0], dict):
        raise ValueError("must be a map of settings, such as 'namespace: sluice-system'")
    return documents[0] if documents else {}


def _pop_enable_switches(settings: Obj, version: str) -> list[str]:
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


def _check_fields(value: Any, model: type[Model], steps: _Steps) -> Iterator[str]:
    """Refuses unknown fields, and yields warnings about ignored ones. Wrong types are left to the model."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict):
                yield from _check_fields(item, model, (*steps, index))
    if not isinstance(value, dict):
        return
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    ignored = _IGNORED_FIELDS.get(".".join(step for step in steps if isinstance(step, str)), {})
    _refuse_unknown(value, [*fields, *ignored], steps)
    for key, item in value.items():
        if key in ignored:
            if ignored[key] and isinstance(item, dict):
                _refuse_unknown(item, ignored[key].split(), (*steps, key))
            yield f"{field_path((*steps, key))}: has no effect in Sluice"
        elif inner := _model_in(fields[key]):
            yield from _check_fields(item, inner, (*steps, key))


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


def _refuse_queued_twice(configuration: Configuration) -> None:
    own = {(each.group, each.kind) for each in registry.enabled(configuration)}
    for each in configuration.integrations.external_kinds:
        if (each.group, each.kind) in own:
            raise ValueError(
                f"integrations.externalFrameworks: Sluice is set to queue {each.kind} itself; list it only once"
            )


def _check_frameworks(integrations: Any, built_in: list[str]) -> Iterator[str]:
    if not isinstance(integrations, dict) or not isinstance(names := integrations.get("frameworks"), list):
        return
    for name in names:
        if name not in (known := (*built_in, *_UNSUPPORTED_FRAMEWORKS)):
            raise ValueError(
                f"integrations.frameworks: unknown framework {name!r}; {suggestion(str(name), known)}"
            )
    if others := [name for name in names if name in _UNSUPPORTED_FRAMEWORKS]:
        yield f"integrations.frameworks: not supported yet, and so not queued: {', '.join(others)}"
    # As in Kueue, an empty list asks for the default.
    integrations["frameworks"] = [name for name in built_in if name in names] if names else None
