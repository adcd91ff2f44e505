from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Affinities(_message.Message):
    __slots__ = ["channels_first", "offsets"]
    CHANNELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    channels_first: bool
    offsets: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, offsets: _Optional[_Iterable[int]] = ..., channels_first: bool = ...) -> None: ...

class BakeSkeleton(_message.Message):
    __slots__ = ["anisotropy", "anisotropy_from_voxel_size", "channels_first", "missing_as_background", "return_distance", "return_offsets", "smoothing"]
    class Smoothing(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ANISOTROPY_FIELD_NUMBER: _ClassVar[int]
    ANISOTROPY_FROM_VOXEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    INSTANCE: BakeSkeleton.Smoothing
    MISSING_AS_BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    NONE: BakeSkeleton.Smoothing
    RETURN_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    RETURN_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    SMOOTHING_FIELD_NUMBER: _ClassVar[int]
    WINDOW: BakeSkeleton.Smoothing
    anisotropy: _containers.RepeatedScalarFieldContainer[float]
    anisotropy_from_voxel_size: bool
    channels_first: bool
    missing_as_background: bool
    return_distance: bool
    return_offsets: bool
    smoothing: BakeSkeleton.Smoothing
    def __init__(self, anisotropy: _Optional[_Iterable[float]] = ..., smoothing: _Optional[_Union[BakeSkeleton.Smoothing, str]] = ..., channels_first: bool = ..., return_distance: bool = ..., missing_as_background: bool = ..., anisotropy_from_voxel_size: bool = ..., return_offsets: bool = ...) -> None: ...

class BoundaryDistance(_message.Message):
    __slots__ = ["anisotropy", "channels_first", "max_distance", "use_valid_mask"]
    ANISOTROPY_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    MAX_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    USE_VALID_MASK_FIELD_NUMBER: _ClassVar[int]
    anisotropy: _containers.RepeatedScalarFieldContainer[float]
    channels_first: bool
    max_distance: float
    use_valid_mask: bool
    def __init__(self, anisotropy: _Optional[_Iterable[float]] = ..., max_distance: _Optional[float] = ..., channels_first: bool = ..., use_valid_mask: bool = ...) -> None: ...

class BoundaryMask(_message.Message):
    __slots__ = ["channels_first"]
    CHANNELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    channels_first: bool
    def __init__(self, channels_first: bool = ...) -> None: ...

class ForegroundMask(_message.Message):
    __slots__ = ["channels_first"]
    CHANNELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    channels_first: bool
    def __init__(self, channels_first: bool = ...) -> None: ...

class OneHotLabels(_message.Message):
    __slots__ = ["channels_first", "num_classes"]
    CHANNELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    NUM_CLASSES_FIELD_NUMBER: _ClassVar[int]
    channels_first: bool
    num_classes: int
    def __init__(self, num_classes: _Optional[int] = ..., channels_first: bool = ...) -> None: ...

class SkeletonToMask(_message.Message):
    __slots__ = ["channels_first", "flank_radius", "keep_apart", "radius"]
    CHANNELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    FLANK_RADIUS_FIELD_NUMBER: _ClassVar[int]
    KEEP_APART_FIELD_NUMBER: _ClassVar[int]
    RADIUS_FIELD_NUMBER: _ClassVar[int]
    channels_first: bool
    flank_radius: int
    keep_apart: bool
    radius: int
    def __init__(self, radius: _Optional[int] = ..., flank_radius: _Optional[int] = ..., channels_first: bool = ..., keep_apart: bool = ...) -> None: ...
