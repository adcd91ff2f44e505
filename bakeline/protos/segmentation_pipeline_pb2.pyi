from bakeline.protos import segmentation_reader_pb2 as _segmentation_reader_pb2
from bakeline.protos import segmentation_steps_pb2 as _segmentation_steps_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EvalConfig(_message.Message):
    __slots__ = ["eval_input_type", "ignore_label", "num_examples"]
    EVAL_INPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    IGNORE_LABEL_FIELD_NUMBER: _ClassVar[int]
    NUM_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    eval_input_type: EvalInputType
    ignore_label: int
    num_examples: int
    def __init__(self, num_examples: _Optional[int] = ..., ignore_label: _Optional[int] = ..., eval_input_type: _Optional[_Union[EvalInputType, _Mapping]] = ...) -> None: ...

class EvalInputType(_message.Message):
    __slots__ = ["cropped_eval_input", "padded_eval_input"]
    CROPPED_EVAL_INPUT_FIELD_NUMBER: _ClassVar[int]
    PADDED_EVAL_INPUT_FIELD_NUMBER: _ClassVar[int]
    cropped_eval_input: EvalSize
    padded_eval_input: EvalSize
    def __init__(self, padded_eval_input: _Optional[_Union[EvalSize, _Mapping]] = ..., cropped_eval_input: _Optional[_Union[EvalSize, _Mapping]] = ...) -> None: ...

class EvalSize(_message.Message):
    __slots__ = ["height", "width"]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...

class OodConfig(_message.Message):
    __slots__ = ["eval_input_type", "flipped", "ignore_label", "num_examples"]
    EVAL_INPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    FLIPPED_FIELD_NUMBER: _ClassVar[int]
    IGNORE_LABEL_FIELD_NUMBER: _ClassVar[int]
    NUM_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    eval_input_type: EvalInputType
    flipped: bool
    ignore_label: _containers.RepeatedScalarFieldContainer[int]
    num_examples: int
    def __init__(self, num_examples: _Optional[int] = ..., ignore_label: _Optional[_Iterable[int]] = ..., eval_input_type: _Optional[_Union[EvalInputType, _Mapping]] = ..., flipped: bool = ...) -> None: ...

class PipelineConfig(_message.Message):
    __slots__ = ["eval_config", "eval_input_reader", "input_reader", "ood_config", "ood_eval_input_reader", "ood_train_input_reader", "train_config", "train_input_reader"]
    EVAL_CONFIG_FIELD_NUMBER: _ClassVar[int]
    EVAL_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    OOD_CONFIG_FIELD_NUMBER: _ClassVar[int]
    OOD_EVAL_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    OOD_TRAIN_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    TRAIN_CONFIG_FIELD_NUMBER: _ClassVar[int]
    TRAIN_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    eval_config: EvalConfig
    eval_input_reader: _segmentation_reader_pb2.InputReader
    input_reader: _segmentation_reader_pb2.InputReader
    ood_config: OodConfig
    ood_eval_input_reader: _segmentation_reader_pb2.InputReader
    ood_train_input_reader: _segmentation_reader_pb2.InputReader
    train_config: TrainConfig
    train_input_reader: _segmentation_reader_pb2.InputReader
    def __init__(self, train_config: _Optional[_Union[TrainConfig, _Mapping]] = ..., eval_config: _Optional[_Union[EvalConfig, _Mapping]] = ..., ood_config: _Optional[_Union[OodConfig, _Mapping]] = ..., input_reader: _Optional[_Union[_segmentation_reader_pb2.InputReader, _Mapping]] = ..., train_input_reader: _Optional[_Union[_segmentation_reader_pb2.InputReader, _Mapping]] = ..., eval_input_reader: _Optional[_Union[_segmentation_reader_pb2.InputReader, _Mapping]] = ..., ood_train_input_reader: _Optional[_Union[_segmentation_reader_pb2.InputReader, _Mapping]] = ..., ood_eval_input_reader: _Optional[_Union[_segmentation_reader_pb2.InputReader, _Mapping]] = ...) -> None: ...

class TrainConfig(_message.Message):
    __slots__ = ["batch_size", "preprocessor_step"]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    PREPROCESSOR_STEP_FIELD_NUMBER: _ClassVar[int]
    batch_size: int
    preprocessor_step: _containers.RepeatedCompositeFieldContainer[_segmentation_steps_pb2.PreprocessorStep]
    def __init__(self, batch_size: _Optional[int] = ..., preprocessor_step: _Optional[_Iterable[_Union[_segmentation_steps_pb2.PreprocessorStep, _Mapping]]] = ...) -> None: ...
