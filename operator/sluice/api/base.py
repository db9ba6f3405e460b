"""The base of every wire model, and the types that Kubernetes' kinds share."""

import functools
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from sluice.api.field_types import Int64, LabelKey, LabelValue, Timestamp
from sluice.api.schema import ATOMIC, REQUIRED, Schema, ValidationRule, keyed

Obj = dict[str, Any]

KUEUE_V1BETA1 = "kueue.x-k8s.io/v1beta1"
KUEUE_V1BETA2 = "kueue.x-k8s.io/v1beta2"


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, validate_by_alias=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict) and None in data.values():
            return {key: value for key, value in data.items() if value is not None}
        return data

    def wire(self) -> Obj:
        """Returns this model as JSON, without None.

        An empty string, list or map appears only if it was given or is required. So an explicit `[]` clears a field
        in a merge patch, and a field that nobody set is left alone.
        """
        obj, values, given = {}, self.__dict__, self.model_fields_set
        for name, alias, required in _fields(type(self)):
            if (value := values[name]) is None:
                continue
            if not isinstance(value, str | int):
                value = _wire(value)
            if value not in ("", [], {}) or required or name in given:
                obj[alias] = value
        return obj


@functools.cache
def _fields(model: type[Model]) -> list[tuple[str, str, bool]]:
    return [(name, f.alias or name, REQUIRED in f.metadata) for name, f in model.model_fields.items()]


def _wire(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _wire(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_wire(item) for item in value]
    return value.wire() if isinstance(value, Model) else value


def empty(factory: type[Any], description: str) -> Any:
    """A field that starts as an empty list, map or model."""
    return Field(default_factory=factory, description=description)


def optional(description: str) -> Any:
    """A field that starts as None."""
    return Field(None, description=description)


class OwnerReference(Model):
    api_version: str = Field("", description="The owner's API version.")
    kind: str = Field("", description="The owner's kind.")
    name: str = Field("", description="The owner's name.")
    uid: str = Field("", description="The owner's UID.")
    controller: bool | None = optional("Whether this owner manages the object.")
    block_owner_deletion: bool | None = optional("Whether foreground deletion waits for it.")


class ObjectMeta(Model):
    name: str = Field("", description="Unique for the kind within a namespace.")
    namespace: str = Field("", description="Empty for cluster-scoped kinds.")
    uid: str = Field("", description="Tells this object from an earlier one of the same name.")
    resource_version: str = Field("", description="Changes with every write.")
    generation: int = Field(0, description="Rises with every change to the spec.")
    creation_timestamp: str = Field("", description="Empty until the object is stored.")
    deletion_timestamp: str | None = optional("Set once deletion has been asked for.")
    labels: dict[str, str] = empty(dict, "What selectors match.")
    annotations: dict[str, str] = empty(dict, "Free-form notes and settings.")
    finalizers: list[str] = empty(list, "Deletion waits until this is empty.")
    owner_references: list[OwnerReference] = empty(list, "The object is collected when these are gone.")


class Object(Model):
    """The base of each kind. A subclass sets the default of `kind`, and of `api_version` unless that is Kueue's."""

    api_version: str = Field(KUEUE_V1BETA2, description="The group and version of this representation.")
    kind: str = Field("", description="The kind of object.")
    metadata: ObjectMeta = empty(ObjectMeta, "Name, labels and the rest of the standard metadata.")


class Condition(Model):
    type: Annotated[str, Schema(minLength=1, maxLength=316)] = Field(description="What is being reported.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether it holds.")
    reason: Annotated[
        str, REQUIRED, Schema(maxLength=1024, pattern="^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$")
    ] = Field("", description="The cause, as one CamelCase word for programs.")
    message: Annotated[str, REQUIRED, Schema(maxLength=32768)] = Field(
        "", description="The cause, for people."
    )
    last_transition_time: Annotated[Timestamp, REQUIRED] = Field(
        "", description="When the status last changed."
    )
    observed_generation: Annotated[Int64, Schema(minimum=0)] | None = optional(
        "The object's generation when this was written."
    )


# Each is atomic, so that the server records one owner for it instead of one for each of its fields.
Conditions = Annotated[list[Annotated[Condition, ATOMIC]], keyed("type", maxItems=16)]

SELECTOR_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


class LabelSelectorRequirement(Model):
    key: LabelKey = Field(description="The label to look at.")
    operator: Annotated[str, Schema(enum=list(SELECTOR_OPERATORS))] = Field(description="How to compare it.")
    values: list[LabelValue] = empty(list, "What In and NotIn compare it with.")


_VALUES_SUIT_OPERATOR = ValidationRule(
    "self.operator.endsWith('In') == (has(self.values) && size(self.values) > 0)",
    "In and NotIn need values; Exists and DoesNotExist take none",
    field="values",
)


class LabelSelector(Model):
    match_labels: dict[str, LabelValue] = empty(dict, "Labels that must all be present with these values.")
    match_expressions: list[Annotated[LabelSelectorRequirement, _VALUES_SUIT_OPERATOR]] = empty(
        list, "Requirements that must all hold."
    )


Selector = Annotated[LabelSelector, ATOMIC]
