from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CaseFold(_message.Message):
    __slots__ = ["count", "held_out", "index"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    HELD_OUT_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    count: int
    held_out: bool
    index: int
    def __init__(self, count: _Optional[int] = ..., index: _Optional[int] = ..., held_out: bool = ...) -> None: ...

class Volume(_message.Message):
    __slots__ = ["as_stored", "axes", "begin", "channel", "end", "ignore_label", "image", "label_axes", "labels", "mask", "replace_nan", "skeleton_units", "skeletons", "voxel_size", "weight"]
    class SkeletonUnits(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    AS_STORED_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    IGNORE_LABEL_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LABEL_AXES_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    PHYSICAL: Volume.SkeletonUnits
    REPLACE_NAN_FIELD_NUMBER: _ClassVar[int]
    SKELETONS_FIELD_NUMBER: _ClassVar[int]
    SKELETON_UNITS_FIELD_NUMBER: _ClassVar[int]
    VOXELS: Volume.SkeletonUnits
    VOXEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    as_stored: bool
    axes: str
    begin: _containers.RepeatedScalarFieldContainer[int]
    channel: _containers.RepeatedScalarFieldContainer[str]
    end: _containers.RepeatedScalarFieldContainer[int]
    ignore_label: _containers.RepeatedScalarFieldContainer[int]
    image: str
    label_axes: str
    labels: str
    mask: str
    replace_nan: float
    skeleton_units: Volume.SkeletonUnits
    skeletons: str
    voxel_size: _containers.RepeatedScalarFieldContainer[float]
    weight: float
    def __init__(self, image: _Optional[str] = ..., labels: _Optional[str] = ..., mask: _Optional[str] = ..., skeletons: _Optional[str] = ..., axes: _Optional[str] = ..., voxel_size: _Optional[_Iterable[float]] = ..., begin: _Optional[_Iterable[int]] = ..., end: _Optional[_Iterable[int]] = ..., weight: _Optional[float] = ..., ignore_label: _Optional[_Iterable[int]] = ..., label_axes: _Optional[str] = ..., skeleton_units: _Optional[_Union[Volume.SkeletonUnits, str]] = ..., channel: _Optional[_Iterable[str]] = ..., as_stored: bool = ..., replace_nan: _Optional[float] = ...) -> None: ...

class VolumeGrid(_message.Message):
    __slots__ = ["overlap", "shape"]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    overlap: _containers.RepeatedScalarFieldContainer[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., overlap: _Optional[_Iterable[int]] = ...) -> None: ...

class VolumeInputReader(_message.Message):
    __slots__ = ["as_float", "cases", "crops_per_epoch", "fold", "grid", "load_skeletons", "unpack_gib", "volume"]
    AS_FLOAT_FIELD_NUMBER: _ClassVar[int]
    CASES_FIELD_NUMBER: _ClassVar[int]
    CROPS_PER_EPOCH_FIELD_NUMBER: _ClassVar[int]
    FOLD_FIELD_NUMBER: _ClassVar[int]
    GRID_FIELD_NUMBER: _ClassVar[int]
    LOAD_SKELETONS_FIELD_NUMBER: _ClassVar[int]
    UNPACK_GIB_FIELD_NUMBER: _ClassVar[int]
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    as_float: bool
    cases: _containers.RepeatedScalarFieldContainer[str]
    crops_per_epoch: int
    fold: CaseFold
    grid: VolumeGrid
    load_skeletons: bool
    unpack_gib: float
    volume: _containers.RepeatedCompositeFieldContainer[Volume]
    def __init__(self, volume: _Optional[_Iterable[_Union[Volume, _Mapping]]] = ..., crops_per_epoch: _Optional[int] = ..., grid: _Optional[_Union[VolumeGrid, _Mapping]] = ..., load_skeletons: bool = ..., cases: _Optional[_Iterable[str]] = ..., fold: _Optional[_Union[CaseFold, _Mapping]] = ..., unpack_gib: _Optional[float] = ..., as_float: bool = ...) -> None: ...
