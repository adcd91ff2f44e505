from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

BICUBIC: ResizeMethod
BILINEAR: ResizeMethod
DESCRIPTOR: _descriptor.FileDescriptor
NEAREST_NEIGHBOR: ResizeMethod

class AspectRatioImageResize(_message.Message):
    __slots__ = ["max_dimension", "min_dimension", "pad_to_max_dimension", "resize_method"]
    MAX_DIMENSION_FIELD_NUMBER: _ClassVar[int]
    MIN_DIMENSION_FIELD_NUMBER: _ClassVar[int]
    PAD_TO_MAX_DIMENSION_FIELD_NUMBER: _ClassVar[int]
    RESIZE_METHOD_FIELD_NUMBER: _ClassVar[int]
    max_dimension: int
    min_dimension: int
    pad_to_max_dimension: bool
    resize_method: ResizeMethod
    def __init__(self, min_dimension: _Optional[int] = ..., max_dimension: _Optional[int] = ..., resize_method: _Optional[_Union[ResizeMethod, str]] = ..., pad_to_max_dimension: bool = ...) -> None: ...

class PreprocessorStep(_message.Message):
    __slots__ = ["aspect_ratio_image_resize", "random_horizontal_flip", "random_hue", "random_image_crop", "random_image_scale", "random_sat", "salt_and_pepper", "set_fixed_image_size"]
    ASPECT_RATIO_IMAGE_RESIZE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_HORIZONTAL_FLIP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_HUE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_IMAGE_CROP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_IMAGE_SCALE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_SAT_FIELD_NUMBER: _ClassVar[int]
    SALT_AND_PEPPER_FIELD_NUMBER: _ClassVar[int]
    SET_FIXED_IMAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    aspect_ratio_image_resize: AspectRatioImageResize
    random_horizontal_flip: RandomHorizontalFlip
    random_hue: RandomHue
    random_image_crop: RandomImageCrop
    random_image_scale: RandomImageScale
    random_sat: RandomSat
    salt_and_pepper: SaltAndPepper
    set_fixed_image_size: SetFixedImageSize
    def __init__(self, random_image_scale: _Optional[_Union[RandomImageScale, _Mapping]] = ..., random_image_crop: _Optional[_Union[RandomImageCrop, _Mapping]] = ..., random_horizontal_flip: _Optional[_Union[RandomHorizontalFlip, _Mapping]] = ..., set_fixed_image_size: _Optional[_Union[SetFixedImageSize, _Mapping]] = ..., aspect_ratio_image_resize: _Optional[_Union[AspectRatioImageResize, _Mapping]] = ..., random_hue: _Optional[_Union[RandomHue, _Mapping]] = ..., random_sat: _Optional[_Union[RandomSat, _Mapping]] = ..., salt_and_pepper: _Optional[_Union[SaltAndPepper, _Mapping]] = ...) -> None: ...

class RandomHorizontalFlip(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class RandomHue(_message.Message):
    __slots__ = ["max_delta"]
    MAX_DELTA_FIELD_NUMBER: _ClassVar[int]
    max_delta: float
    def __init__(self, max_delta: _Optional[float] = ...) -> None: ...

class RandomImageCrop(_message.Message):
    __slots__ = ["crop_height", "crop_width", "images_channel_dim", "int_seed", "labels_channel_dim"]
    CROP_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    CROP_WIDTH_FIELD_NUMBER: _ClassVar[int]
    IMAGES_CHANNEL_DIM_FIELD_NUMBER: _ClassVar[int]
    INT_SEED_FIELD_NUMBER: _ClassVar[int]
    LABELS_CHANNEL_DIM_FIELD_NUMBER: _ClassVar[int]
    crop_height: int
    crop_width: int
    images_channel_dim: int
    int_seed: int
    labels_channel_dim: int
    def __init__(self, crop_height: _Optional[int] = ..., crop_width: _Optional[int] = ..., images_channel_dim: _Optional[int] = ..., labels_channel_dim: _Optional[int] = ..., int_seed: _Optional[int] = ...) -> None: ...

class RandomImageScale(_message.Message):
    __slots__ = ["aspect_jitter", "max_scale_ratio", "min_scale_ratio"]
    ASPECT_JITTER_FIELD_NUMBER: _ClassVar[int]
    MAX_SCALE_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_SCALE_RATIO_FIELD_NUMBER: _ClassVar[int]
    aspect_jitter: float
    max_scale_ratio: float
    min_scale_ratio: float
    def __init__(self, min_scale_ratio: _Optional[float] = ..., max_scale_ratio: _Optional[float] = ..., aspect_jitter: _Optional[float] = ...) -> None: ...

class RandomSat(_message.Message):
    __slots__ = ["max_scale", "min_scale"]
    MAX_SCALE_FIELD_NUMBER: _ClassVar[int]
    MIN_SCALE_FIELD_NUMBER: _ClassVar[int]
    max_scale: float
    min_scale: float
    def __init__(self, min_scale: _Optional[float] = ..., max_scale: _Optional[float] = ...) -> None: ...

class SaltAndPepper(_message.Message):
    __slots__ = ["corrupt_ratio", "kern_size"]
    CORRUPT_RATIO_FIELD_NUMBER: _ClassVar[int]
    KERN_SIZE_FIELD_NUMBER: _ClassVar[int]
    corrupt_ratio: float
    kern_size: int
    def __init__(self, corrupt_ratio: _Optional[float] = ..., kern_size: _Optional[int] = ...) -> None: ...

class SetFixedImageSize(_message.Message):
    __slots__ = ["fixed_height", "fixed_width", "images_channel_dim", "labels_channel_dim"]
    FIXED_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    FIXED_WIDTH_FIELD_NUMBER: _ClassVar[int]
    IMAGES_CHANNEL_DIM_FIELD_NUMBER: _ClassVar[int]
    LABELS_CHANNEL_DIM_FIELD_NUMBER: _ClassVar[int]
    fixed_height: int
    fixed_width: int
    images_channel_dim: int
    labels_channel_dim: int
    def __init__(self, fixed_height: _Optional[int] = ..., fixed_width: _Optional[int] = ..., images_channel_dim: _Optional[int] = ..., labels_channel_dim: _Optional[int] = ...) -> None: ...

class ResizeMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
