from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Output(_message.Message):
    __slots__ = ["box_format", "channels_first", "dense_classes", "drop_crowd", "form", "image_dtype", "label_offset", "label_smoothing", "mask_step_padding", "max_number_of_boxes", "mean", "min_box_size", "one_hot_classes", "pad_to_multiple", "padding_class", "pixel_boxes", "pixel_mask", "sample_weight", "stddev", "x", "y"]
    class BoxFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class Form(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class ImageDtype(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    BOX_FORMAT_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    CXCYWH: Output.BoxFormat
    DENSE_CLASSES_FIELD_NUMBER: _ClassVar[int]
    DICT: Output.Form
    DROP_CROWD_FIELD_NUMBER: _ClassVar[int]
    FLOAT16: Output.ImageDtype
    FLOAT32: Output.ImageDtype
    FORM_FIELD_NUMBER: _ClassVar[int]
    IMAGE_DTYPE_FIELD_NUMBER: _ClassVar[int]
    KERAS: Output.Form
    LABEL_OFFSET_FIELD_NUMBER: _ClassVar[int]
    LABEL_SMOOTHING_FIELD_NUMBER: _ClassVar[int]
    MASK_STEP_PADDING_FIELD_NUMBER: _ClassVar[int]
    MAX_NUMBER_OF_BOXES_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    MIN_BOX_SIZE_FIELD_NUMBER: _ClassVar[int]
    ONE_HOT_CLASSES_FIELD_NUMBER: _ClassVar[int]
    PADDING_CLASS_FIELD_NUMBER: _ClassVar[int]
    PAD_TO_MULTIPLE_FIELD_NUMBER: _ClassVar[int]
    PIXEL_BOXES_FIELD_NUMBER: _ClassVar[int]
    PIXEL_MASK_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    STDDEV_FIELD_NUMBER: _ClassVar[int]
    TORCHVISION: Output.Form
    UINT8: Output.ImageDtype
    XYWH: Output.BoxFormat
    XYXY: Output.BoxFormat
    X_FIELD_NUMBER: _ClassVar[int]
    YXYX: Output.BoxFormat
    Y_FIELD_NUMBER: _ClassVar[int]
    box_format: Output.BoxFormat
    channels_first: bool
    dense_classes: bool
    drop_crowd: bool
    form: Output.Form
    image_dtype: Output.ImageDtype
    label_offset: int
    label_smoothing: float
    mask_step_padding: bool
    max_number_of_boxes: int
    mean: _containers.RepeatedScalarFieldContainer[float]
    min_box_size: float
    one_hot_classes: int
    pad_to_multiple: int
    padding_class: int
    pixel_boxes: bool
    pixel_mask: bool
    sample_weight: _containers.RepeatedScalarFieldContainer[str]
    stddev: _containers.RepeatedScalarFieldContainer[float]
    x: _containers.RepeatedScalarFieldContainer[str]
    y: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, form: _Optional[_Union[Output.Form, str]] = ..., box_format: _Optional[_Union[Output.BoxFormat, str]] = ..., pixel_boxes: bool = ..., dense_classes: bool = ..., padding_class: _Optional[int] = ..., max_number_of_boxes: _Optional[int] = ..., drop_crowd: bool = ..., min_box_size: _Optional[float] = ..., label_offset: _Optional[int] = ..., one_hot_classes: _Optional[int] = ..., label_smoothing: _Optional[float] = ..., channels_first: bool = ..., image_dtype: _Optional[_Union[Output.ImageDtype, str]] = ..., mean: _Optional[_Iterable[float]] = ..., stddev: _Optional[_Iterable[float]] = ..., pad_to_multiple: _Optional[int] = ..., pixel_mask: bool = ..., mask_step_padding: bool = ..., x: _Optional[_Iterable[str]] = ..., y: _Optional[_Iterable[str]] = ..., sample_weight: _Optional[_Iterable[str]] = ...) -> None: ...
