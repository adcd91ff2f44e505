"""ImageResizer messages to resizers.

Unlike the Object Detection API's, all of them take batches, whose true shape ends in the channels.
"""

from bakeline.builders.planning.step_builder import plain_fields
from bakeline.data.steps.detection import resizers
from bakeline.data.tf.steps.resizers import GraphResizer
from bakeline.errors import ConfigError
from bakeline.protos.image_resizer_pb2 import ImageResizer

# Each resizer takes its message's fields as keyword arguments.
RESIZERS: dict[str, type[resizers.Resizer]] = {
    "keep_aspect_ratio_resizer": resizers.KeepAspectRatio,
    "fixed_shape_resizer": resizers.FixedShape,
    "identity_resizer": resizers.Resizer,
    "conditional_shape_resizer": resizers.ConditionalShape,
    "pad_to_multiple_resizer": resizers.PadToMultiple,
}


def build(image_resizer_config: ImageResizer) -> GraphResizer:
    """Returns `resize(image, masks=None)`, which gives [image, masks if given, true shape].

    Raises:
        ValueError: the config is no ImageResizer, names no resizer, or has a wrong value.
    """
    if not isinstance(image_resizer_config, ImageResizer):
        raise ConfigError(f"Expected an ImageResizer, not a {type(image_resizer_config).__name__}.")
    name = image_resizer_config.WhichOneof("image_resizer_oneof")
    if name is None:
        raise ConfigError(f"image_resizer is empty. It needs one of: {', '.join(RESIZERS)}.")
    try:
        return GraphResizer(RESIZERS[name](**plain_fields(getattr(image_resizer_config, name))))
    except ConfigError as error:
        raise ConfigError(f"In {name}: {error}") from None
