from bakeline.protos import preprocessor_pb2 as _preprocessor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

AUTO: KernelDevice
CPU: KernelDevice
DESCRIPTOR: _descriptor.FileDescriptor
GPU: KernelDevice

class InputReader(_message.Message):
    __slots__ = ["drop_remainder", "filenames_shuffle_buffer_size", "kernel_device", "kernel_gpu_index", "name", "num_epochs", "num_parallel_batches", "num_parallel_map_calls", "num_prefetch_batches", "num_readers", "read_block_length", "sample_1_of_n_examples", "seed", "shuffle", "shuffle_buffer_size", "step", "tf_record_input_reader"]
    DROP_REMAINDER_FIELD_NUMBER: _ClassVar[int]
    FILENAMES_SHUFFLE_BUFFER_SIZE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_DEVICE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_GPU_INDEX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUM_EPOCHS_FIELD_NUMBER: _ClassVar[int]
    NUM_PARALLEL_BATCHES_FIELD_NUMBER: _ClassVar[int]
    NUM_PARALLEL_MAP_CALLS_FIELD_NUMBER: _ClassVar[int]
    NUM_PREFETCH_BATCHES_FIELD_NUMBER: _ClassVar[int]
    NUM_READERS_FIELD_NUMBER: _ClassVar[int]
    READ_BLOCK_LENGTH_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_1_OF_N_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_BUFFER_SIZE_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    TF_RECORD_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    drop_remainder: bool
    filenames_shuffle_buffer_size: int
    kernel_device: KernelDevice
    kernel_gpu_index: int
    name: str
    num_epochs: int
    num_parallel_batches: int
    num_parallel_map_calls: int
    num_prefetch_batches: int
    num_readers: int
    read_block_length: int
    sample_1_of_n_examples: int
    seed: int
    shuffle: bool
    shuffle_buffer_size: int
    step: _containers.RepeatedCompositeFieldContainer[_preprocessor_pb2.PreprocessingStep]
    tf_record_input_reader: TFRecordInputReader
    def __init__(self, name: _Optional[str] = ..., tf_record_input_reader: _Optional[_Union[TFRecordInputReader, _Mapping]] = ..., shuffle: bool = ..., shuffle_buffer_size: _Optional[int] = ..., filenames_shuffle_buffer_size: _Optional[int] = ..., num_epochs: _Optional[int] = ..., sample_1_of_n_examples: _Optional[int] = ..., num_readers: _Optional[int] = ..., read_block_length: _Optional[int] = ..., drop_remainder: bool = ..., num_parallel_batches: _Optional[int] = ..., num_parallel_map_calls: _Optional[int] = ..., num_prefetch_batches: _Optional[int] = ..., seed: _Optional[int] = ..., step: _Optional[_Iterable[_Union[_preprocessor_pb2.PreprocessingStep, _Mapping]]] = ..., kernel_device: _Optional[_Union[KernelDevice, str]] = ..., kernel_gpu_index: _Optional[int] = ...) -> None: ...

class TFRecordInputReader(_message.Message):
    __slots__ = ["input_path"]
    INPUT_PATH_FIELD_NUMBER: _ClassVar[int]
    input_path: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, input_path: _Optional[_Iterable[str]] = ...) -> None: ...

class KernelDevice(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
