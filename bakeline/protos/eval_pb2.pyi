from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class EvalConfig(_message.Message):
    __slots__ = ["batch_size", "force_no_resize", "image_classes_field_map_empty_to_ones", "metrics_set", "num_examples", "num_visualizations", "retain_original_image_additional_channels", "retain_original_images"]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    FORCE_NO_RESIZE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_CLASSES_FIELD_MAP_EMPTY_TO_ONES_FIELD_NUMBER: _ClassVar[int]
    METRICS_SET_FIELD_NUMBER: _ClassVar[int]
    NUM_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    NUM_VISUALIZATIONS_FIELD_NUMBER: _ClassVar[int]
    RETAIN_ORIGINAL_IMAGES_FIELD_NUMBER: _ClassVar[int]
    RETAIN_ORIGINAL_IMAGE_ADDITIONAL_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    batch_size: int
    force_no_resize: bool
    image_classes_field_map_empty_to_ones: bool
    metrics_set: _containers.RepeatedScalarFieldContainer[str]
    num_examples: int
    num_visualizations: int
    retain_original_image_additional_channels: bool
    retain_original_images: bool
    def __init__(self, batch_size: _Optional[int] = ..., retain_original_images: bool = ..., retain_original_image_additional_channels: bool = ..., force_no_resize: bool = ..., image_classes_field_map_empty_to_ones: bool = ..., num_visualizations: _Optional[int] = ..., num_examples: _Optional[int] = ..., metrics_set: _Optional[_Iterable[str]] = ...) -> None: ...
