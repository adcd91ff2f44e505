"""PreprocessingStep messages to steps."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from bakeline.data.bridge import KernelStep
from bakeline.data.example import Step
from bakeline.data.steps import skeleton
from bakeline.errors import ConfigError

# Each step takes its message's fields as keyword arguments.
STEPS: dict[str, Callable[..., Step | KernelStep]] = {
    "bake_skeleton": skeleton.BakeSkeleton,
    "skeleton_to_mask": skeleton.SkeletonToMask,
}


def build(config: Message) -> Step | KernelStep:
    name = config.WhichOneof("preprocessing_step")
    if name is None:
        raise ConfigError(f"A step is empty. It needs one of: {', '.join(sorted(STEPS))}.")
    try:
        return STEPS[name](**plain_fields(getattr(config, name)))
    except ConfigError as error:
        raise ConfigError(f"In step {name}: {error}") from None


def plain_fields(message: Message) -> dict[str, Any]:
    """A message's fields as plain values: enums by name, lists as tuples, messages as dicts.

    Unset fields have their defaults. Empty lists and unset messages are left out.
    """

    def plain(field: Any, value: Any) -> Any:
        if field.enum_type:
            return field.enum_type.values_by_number[value].name
        return plain_fields(value) if field.message_type else value

    fields = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if not field.has_presence:
            if value:
                fields[field.name] = tuple(plain(field, item) for item in value)
        elif not field.message_type or message.HasField(field.name):
            fields[field.name] = plain(field, value)
    return fields
