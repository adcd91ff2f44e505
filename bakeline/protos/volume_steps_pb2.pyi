from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NormalizeVolume(_message.Message):
    __slots__ = ["mean", "percentiles", "stddev", "whole_volume", "window"]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    PERCENTILES_FIELD_NUMBER: _ClassVar[int]
    STDDEV_FIELD_NUMBER: _ClassVar[int]
    WHOLE_VOLUME_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    mean: _containers.RepeatedScalarFieldContainer[float]
    percentiles: _containers.RepeatedScalarFieldContainer[float]
    stddev: _containers.RepeatedScalarFieldContainer[float]
    whole_volume: bool
    window: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, mean: _Optional[_Iterable[float]] = ..., stddev: _Optional[_Iterable[float]] = ..., percentiles: _Optional[_Iterable[float]] = ..., whole_volume: bool = ..., window: _Optional[_Iterable[float]] = ...) -> None: ...

class RandomAffineVolume(_message.Message):
    __slots__ = ["max_rotation", "max_scale", "max_shear", "min_scale", "probability"]
    MAX_ROTATION_FIELD_NUMBER: _ClassVar[int]
    MAX_SCALE_FIELD_NUMBER: _ClassVar[int]
    MAX_SHEAR_FIELD_NUMBER: _ClassVar[int]
    MIN_SCALE_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    max_rotation: float
    max_scale: float
    max_shear: float
    min_scale: float
    probability: float
    def __init__(self, max_rotation: _Optional[float] = ..., min_scale: _Optional[float] = ..., max_scale: _Optional[float] = ..., max_shear: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomBlurVolume(_message.Message):
    __slots__ = ["max_sigma", "min_sigma", "probability"]
    MAX_SIGMA_FIELD_NUMBER: _ClassVar[int]
    MIN_SIGMA_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    max_sigma: float
    min_sigma: float
    probability: float
    def __init__(self, min_sigma: _Optional[float] = ..., max_sigma: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomBrightnessVolume(_message.Message):
    __slots__ = ["clip", "max_delta", "probability"]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    MAX_DELTA_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    clip: bool
    max_delta: float
    probability: float
    def __init__(self, max_delta: _Optional[float] = ..., probability: _Optional[float] = ..., clip: bool = ...) -> None: ...

class RandomContrastVolume(_message.Message):
    __slots__ = ["clip", "max_factor", "min_factor", "probability"]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    MAX_FACTOR_FIELD_NUMBER: _ClassVar[int]
    MIN_FACTOR_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    clip: bool
    max_factor: float
    min_factor: float
    probability: float
    def __init__(self, min_factor: _Optional[float] = ..., max_factor: _Optional[float] = ..., probability: _Optional[float] = ..., clip: bool = ...) -> None: ...

class RandomCropVolume(_message.Message):
    __slots__ = ["class_probability", "fill_value", "instance_probability", "min_valid_fraction", "reflect", "shape"]
    CLASS_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    FILL_VALUE_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    MIN_VALID_FRACTION_FIELD_NUMBER: _ClassVar[int]
    REFLECT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    class_probability: float
    fill_value: float
    instance_probability: float
    min_valid_fraction: float
    reflect: bool
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., instance_probability: _Optional[float] = ..., min_valid_fraction: _Optional[float] = ..., class_probability: _Optional[float] = ..., fill_value: _Optional[float] = ..., reflect: bool = ...) -> None: ...

class RandomElasticVolume(_message.Message):
    __slots__ = ["max_displacement", "probability", "spacing"]
    MAX_DISPLACEMENT_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    SPACING_FIELD_NUMBER: _ClassVar[int]
    max_displacement: _containers.RepeatedScalarFieldContainer[float]
    probability: float
    spacing: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, spacing: _Optional[_Iterable[float]] = ..., max_displacement: _Optional[_Iterable[float]] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomFlipVolume(_message.Message):
    __slots__ = ["axes", "probability"]
    class Axis(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    AXES_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    X: RandomFlipVolume.Axis
    Y: RandomFlipVolume.Axis
    Z: RandomFlipVolume.Axis
    axes: _containers.RepeatedScalarFieldContainer[RandomFlipVolume.Axis]
    probability: float
    def __init__(self, axes: _Optional[_Iterable[_Union[RandomFlipVolume.Axis, str]]] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomGammaVolume(_message.Message):
    __slots__ = ["max_gamma", "min_gamma", "probability"]
    MAX_GAMMA_FIELD_NUMBER: _ClassVar[int]
    MIN_GAMMA_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    max_gamma: float
    min_gamma: float
    probability: float
    def __init__(self, min_gamma: _Optional[float] = ..., max_gamma: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomInvertVolume(_message.Message):
    __slots__ = ["probability", "white"]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    WHITE_FIELD_NUMBER: _ClassVar[int]
    probability: float
    white: float
    def __init__(self, white: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomMissingSlicesVolume(_message.Message):
    __slots__ = ["slice_probability", "value"]
    SLICE_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    slice_probability: float
    value: float
    def __init__(self, slice_probability: _Optional[float] = ..., value: _Optional[float] = ...) -> None: ...

class RandomNoiseVolume(_message.Message):
    __slots__ = ["clip", "max_stddev", "min_stddev", "probability"]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    MAX_STDDEV_FIELD_NUMBER: _ClassVar[int]
    MIN_STDDEV_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    clip: bool
    max_stddev: float
    min_stddev: float
    probability: float
    def __init__(self, min_stddev: _Optional[float] = ..., max_stddev: _Optional[float] = ..., probability: _Optional[float] = ..., clip: bool = ...) -> None: ...

class RandomQuarterTurnsVolume(_message.Message):
    __slots__ = ["axes"]
    AXES_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[RandomFlipVolume.Axis]
    def __init__(self, axes: _Optional[_Iterable[_Union[RandomFlipVolume.Axis, str]]] = ...) -> None: ...

class RandomRotationVolume(_message.Message):
    __slots__ = ["axis", "max_rotation", "max_scale", "min_scale", "probability"]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    MAX_ROTATION_FIELD_NUMBER: _ClassVar[int]
    MAX_SCALE_FIELD_NUMBER: _ClassVar[int]
    MIN_SCALE_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    axis: _containers.RepeatedScalarFieldContainer[float]
    max_rotation: float
    max_scale: float
    min_scale: float
    probability: float
    def __init__(self, axis: _Optional[_Iterable[float]] = ..., max_rotation: _Optional[float] = ..., probability: _Optional[float] = ..., min_scale: _Optional[float] = ..., max_scale: _Optional[float] = ...) -> None: ...

class ResampleVolume(_message.Message):
    __slots__ = ["antialias", "voxel_size"]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    VOXEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    antialias: bool
    voxel_size: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, voxel_size: _Optional[_Iterable[float]] = ..., antialias: bool = ...) -> None: ...
