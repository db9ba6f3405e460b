"""Builds structural OpenAPI schemas from the models.

pydantic's own JSON Schema has references, nulls and unions, none of which a CRD may hold.
"""

import copy
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from sluice.api.base import Model, Obj, Object, ObjectMeta
from sluice.api.schema import REQUIRED, Schema, ValidationRule

_LEAVES: dict[Any, Obj] = {
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer", "format": "int32"},
    str | int: {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True},
    # Atomic, so that the server tracks one owner for a pod template instead of one for each of its fields.
    Obj: {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "x-kubernetes-map-type": "atomic"},
    ObjectMeta: {"type": "object"},
}


def kind_schema(kind: type[Object]) -> Obj:
    schema = schema_of(kind)
    for name in ("apiVersion", "kind", "metadata"):
        # The server owns these: it allows them no default, and metadata no description.
        schema["properties"][name] = {"type": schema["properties"][name]["type"]}
    return {"description": kind.__doc__, **schema}


def schema_of(annotation: Any) -> Obj:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _annotate(schema_of(arguments[0]), arguments[1:])
    if annotation in _LEAVES:
        return copy.deepcopy(_LEAVES[annotation])
    if origin in (Union, UnionType):
        (present,) = (each for each in arguments if each is not NoneType)
        return schema_of(present)
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": schema_of(arguments[0]), "x-kubernetes-list-type": "atomic"}
    if origin is dict:
        return {"type": "object", "additionalProperties": schema_of(arguments[1])}
    return _model_schema(annotation)


def _model_schema(model: type[Model]) -> Obj:
    properties, required = {}, []
    for field in model.model_fields.values():
        schema = {"description": field.description, **_annotate(schema_of(field.annotation), field.metadata)}
        if field.is_required() or REQUIRED in field.metadata:
            required.append(field.alias)
        elif field.default_factory is None and field.default:
            # An empty or zero default only spares Python a None. The server must not fill it in.
            schema["default"] = field.default
        properties[field.alias] = schema
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _annotate(schema: Obj, marks: Iterable[Any]) -> Obj:
    for mark in marks:
        if isinstance(mark, Schema):
            schema.update(copy.deepcopy(mark.keywords))
        elif isinstance(mark, ValidationRule):
            schema.setdefault("x-kubernetes-validations", []).append(dict(mark.validation))
    return schema
