from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class CompositeBackground(_message.Message):
    __slots__ = ["color", "index_dir", "input_path", "return_background", "white_level"]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    INDEX_DIR_FIELD_NUMBER: _ClassVar[int]
    INPUT_PATH_FIELD_NUMBER: _ClassVar[int]
    RETURN_BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    WHITE_LEVEL_FIELD_NUMBER: _ClassVar[int]
    color: _containers.RepeatedScalarFieldContainer[float]
    index_dir: str
    input_path: _containers.RepeatedScalarFieldContainer[str]
    return_background: bool
    white_level: float
    def __init__(self, input_path: _Optional[_Iterable[str]] = ..., color: _Optional[_Iterable[float]] = ..., return_background: bool = ..., white_level: _Optional[float] = ..., index_dir: _Optional[str] = ...) -> None: ...

class ComputeEntropy(_message.Message):
    __slots__ = ["key"]
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: str
    def __init__(self, key: _Optional[str] = ...) -> None: ...

class EstimateForeground(_message.Message):
    __slots__ = ["n_big_iterations", "n_small_iterations", "regularization", "return_background", "small_size", "white_level"]
    N_BIG_ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    N_SMALL_ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    RETURN_BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    SMALL_SIZE_FIELD_NUMBER: _ClassVar[int]
    WHITE_LEVEL_FIELD_NUMBER: _ClassVar[int]
    n_big_iterations: int
    n_small_iterations: int
    regularization: float
    return_background: bool
    small_size: int
    white_level: float
    def __init__(self, regularization: _Optional[float] = ..., n_small_iterations: _Optional[int] = ..., n_big_iterations: _Optional[int] = ..., small_size: _Optional[int] = ..., return_background: bool = ..., white_level: _Optional[float] = ...) -> None: ...

class FilterByEntropy(_message.Message):
    __slots__ = ["maximum", "minimum"]
    MAXIMUM_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_FIELD_NUMBER: _ClassVar[int]
    maximum: float
    minimum: float
    def __init__(self, minimum: _Optional[float] = ..., maximum: _Optional[float] = ...) -> None: ...
