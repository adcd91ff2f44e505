from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CenterCrop(_message.Message):
    __slots__ = ["height", "width"]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...

class Letterbox(_message.Message):
    __slots__ = ["antialias", "centered", "enlarge", "height", "pad_color", "width"]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    CENTERED_FIELD_NUMBER: _ClassVar[int]
    ENLARGE_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    antialias: bool
    centered: bool
    enlarge: bool
    height: int
    pad_color: _containers.RepeatedScalarFieldContainer[float]
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., pad_color: _Optional[_Iterable[float]] = ..., centered: bool = ..., enlarge: bool = ..., antialias: bool = ...) -> None: ...

class RandAugment(_message.Message):
    __slots__ = ["magnitude", "num_ops"]
    MAGNITUDE_FIELD_NUMBER: _ClassVar[int]
    NUM_OPS_FIELD_NUMBER: _ClassVar[int]
    magnitude: float
    num_ops: int
    def __init__(self, num_ops: _Optional[int] = ..., magnitude: _Optional[float] = ...) -> None: ...

class RandomAffine(_message.Message):
    __slots__ = ["height", "max_rotation", "max_scale", "max_shear", "max_translation", "min_scale", "min_visible", "pad_color", "probability", "width"]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    MAX_ROTATION_FIELD_NUMBER: _ClassVar[int]
    MAX_SCALE_FIELD_NUMBER: _ClassVar[int]
    MAX_SHEAR_FIELD_NUMBER: _ClassVar[int]
    MAX_TRANSLATION_FIELD_NUMBER: _ClassVar[int]
    MIN_SCALE_FIELD_NUMBER: _ClassVar[int]
    MIN_VISIBLE_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    max_rotation: float
    max_scale: float
    max_shear: float
    max_translation: float
    min_scale: float
    min_visible: float
    pad_color: _containers.RepeatedScalarFieldContainer[float]
    probability: float
    width: int
    def __init__(self, max_rotation: _Optional[float] = ..., max_shear: _Optional[float] = ..., min_scale: _Optional[float] = ..., max_scale: _Optional[float] = ..., max_translation: _Optional[float] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., pad_color: _Optional[_Iterable[float]] = ..., min_visible: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomBlur(_message.Message):
    __slots__ = ["max_sigma", "min_sigma", "probability"]
    MAX_SIGMA_FIELD_NUMBER: _ClassVar[int]
    MIN_SIGMA_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    max_sigma: float
    min_sigma: float
    probability: float
    def __init__(self, min_sigma: _Optional[float] = ..., max_sigma: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomCopyPaste(_message.Message):
    __slots__ = ["object_probability", "probability"]
    OBJECT_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    object_probability: float
    probability: float
    def __init__(self, object_probability: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomCutmix(_message.Message):
    __slots__ = ["alpha", "probability"]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    probability: float
    def __init__(self, alpha: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomErasing(_message.Message):
    __slots__ = ["color", "max_area", "max_aspect_ratio", "min_area", "min_aspect_ratio"]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    MAX_AREA_FIELD_NUMBER: _ClassVar[int]
    MAX_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    color: _containers.RepeatedScalarFieldContainer[float]
    max_area: float
    max_aspect_ratio: float
    min_area: float
    min_aspect_ratio: float
    def __init__(self, min_area: _Optional[float] = ..., max_area: _Optional[float] = ..., min_aspect_ratio: _Optional[float] = ..., max_aspect_ratio: _Optional[float] = ..., color: _Optional[_Iterable[float]] = ...) -> None: ...

class RandomMixup(_message.Message):
    __slots__ = ["alpha", "probability"]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    alpha: float
    probability: float
    def __init__(self, alpha: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomMosaic(_message.Message):
    __slots__ = ["height", "max_scale", "min_scale", "min_visible", "pad_color", "probability", "width"]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    MAX_SCALE_FIELD_NUMBER: _ClassVar[int]
    MIN_SCALE_FIELD_NUMBER: _ClassVar[int]
    MIN_VISIBLE_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    max_scale: float
    min_scale: float
    min_visible: float
    pad_color: _containers.RepeatedScalarFieldContainer[float]
    probability: float
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., min_scale: _Optional[float] = ..., max_scale: _Optional[float] = ..., pad_color: _Optional[_Iterable[float]] = ..., min_visible: _Optional[float] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomResizedCrop(_message.Message):
    __slots__ = ["antialias", "height", "max_area", "max_aspect_ratio", "min_area", "min_aspect_ratio", "min_visible", "width"]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    MAX_AREA_FIELD_NUMBER: _ClassVar[int]
    MAX_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_VISIBLE_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    antialias: bool
    height: int
    max_area: float
    max_aspect_ratio: float
    min_area: float
    min_aspect_ratio: float
    min_visible: float
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., min_area: _Optional[float] = ..., max_area: _Optional[float] = ..., min_aspect_ratio: _Optional[float] = ..., max_aspect_ratio: _Optional[float] = ..., antialias: bool = ..., min_visible: _Optional[float] = ...) -> None: ...

class RemapClasses(_message.Message):
    __slots__ = ["drop_others", "rule"]
    class Rule(_message.Message):
        __slots__ = ["new_label", "original_labels"]
        NEW_LABEL_FIELD_NUMBER: _ClassVar[int]
        ORIGINAL_LABELS_FIELD_NUMBER: _ClassVar[int]
        new_label: int
        original_labels: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, original_labels: _Optional[_Iterable[int]] = ..., new_label: _Optional[int] = ...) -> None: ...
    DROP_OTHERS_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    drop_others: bool
    rule: _containers.RepeatedCompositeFieldContainer[RemapClasses.Rule]
    def __init__(self, rule: _Optional[_Iterable[_Union[RemapClasses.Rule, _Mapping]]] = ..., drop_others: bool = ...) -> None: ...

class ResizeShortestEdge(_message.Message):
    __slots__ = ["antialias", "max_size", "sizes"]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    antialias: bool
    max_size: int
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., max_size: _Optional[int] = ..., antialias: bool = ...) -> None: ...
