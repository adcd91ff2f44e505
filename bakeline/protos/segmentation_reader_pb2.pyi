from bakeline.protos import input_reader_pb2 as _input_reader_pb2
from bakeline.protos import output_pb2 as _output_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DEEPLAB: KeyNames
DESCRIPTOR: _descriptor.FileDescriptor
INPUT_IMAGE: KeyNames

class InputReader(_message.Message):
    __slots__ = ["apply_exif_orientation", "cache_gib", "dct_method", "drop_remainder", "engine", "equal_mix", "height", "ignore_label", "index_dir", "jpeg_decoder", "kernel_device", "kernel_gpu_index", "key_names", "max_image_pixels", "max_record_bytes", "min_after_dequeue", "num_epochs", "num_examples", "num_parallel_calls", "num_readers", "num_threads", "output", "output_device", "prefetch_queue_capacity", "queue_capacity", "reshuffle_each_iteration", "rheight", "rwidth", "seed", "shuffle", "shuffle_buffer", "strict", "tf_record_input_reader", "width"]
    APPLY_EXIF_ORIENTATION_FIELD_NUMBER: _ClassVar[int]
    CACHE_GIB_FIELD_NUMBER: _ClassVar[int]
    DCT_METHOD_FIELD_NUMBER: _ClassVar[int]
    DROP_REMAINDER_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    EQUAL_MIX_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    IGNORE_LABEL_FIELD_NUMBER: _ClassVar[int]
    INDEX_DIR_FIELD_NUMBER: _ClassVar[int]
    JPEG_DECODER_FIELD_NUMBER: _ClassVar[int]
    KERNEL_DEVICE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_GPU_INDEX_FIELD_NUMBER: _ClassVar[int]
    KEY_NAMES_FIELD_NUMBER: _ClassVar[int]
    MAX_IMAGE_PIXELS_FIELD_NUMBER: _ClassVar[int]
    MAX_RECORD_BYTES_FIELD_NUMBER: _ClassVar[int]
    MIN_AFTER_DEQUEUE_FIELD_NUMBER: _ClassVar[int]
    NUM_EPOCHS_FIELD_NUMBER: _ClassVar[int]
    NUM_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    NUM_PARALLEL_CALLS_FIELD_NUMBER: _ClassVar[int]
    NUM_READERS_FIELD_NUMBER: _ClassVar[int]
    NUM_THREADS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_DEVICE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_QUEUE_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    QUEUE_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    RESHUFFLE_EACH_ITERATION_FIELD_NUMBER: _ClassVar[int]
    RHEIGHT_FIELD_NUMBER: _ClassVar[int]
    RWIDTH_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_BUFFER_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    TF_RECORD_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    apply_exif_orientation: bool
    cache_gib: float
    dct_method: _input_reader_pb2.DctMethod
    drop_remainder: bool
    engine: _input_reader_pb2.Engine
    equal_mix: bool
    height: int
    ignore_label: _containers.RepeatedScalarFieldContainer[int]
    index_dir: str
    jpeg_decoder: _input_reader_pb2.InputReader.JpegDecoder
    kernel_device: _input_reader_pb2.KernelDevice
    kernel_gpu_index: int
    key_names: KeyNames
    max_image_pixels: int
    max_record_bytes: int
    min_after_dequeue: int
    num_epochs: int
    num_examples: int
    num_parallel_calls: int
    num_readers: int
    num_threads: int
    output: _output_pb2.Output
    output_device: _input_reader_pb2.InputReader.OutputDevice
    prefetch_queue_capacity: int
    queue_capacity: int
    reshuffle_each_iteration: bool
    rheight: int
    rwidth: int
    seed: int
    shuffle: bool
    shuffle_buffer: int
    strict: bool
    tf_record_input_reader: _containers.RepeatedCompositeFieldContainer[TFRecordInputReader]
    width: int
    def __init__(self, tf_record_input_reader: _Optional[_Iterable[_Union[TFRecordInputReader, _Mapping]]] = ..., shuffle: bool = ..., shuffle_buffer: _Optional[int] = ..., queue_capacity: _Optional[int] = ..., num_epochs: _Optional[int] = ..., num_parallel_calls: _Optional[int] = ..., num_readers: _Optional[int] = ..., prefetch_queue_capacity: _Optional[int] = ..., ignore_label: _Optional[_Iterable[int]] = ..., num_examples: _Optional[int] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., rheight: _Optional[int] = ..., rwidth: _Optional[int] = ..., min_after_dequeue: _Optional[int] = ..., equal_mix: bool = ..., seed: _Optional[int] = ..., strict: bool = ..., drop_remainder: bool = ..., key_names: _Optional[_Union[KeyNames, str]] = ..., max_record_bytes: _Optional[int] = ..., max_image_pixels: _Optional[int] = ..., apply_exif_orientation: bool = ..., engine: _Optional[_Union[_input_reader_pb2.Engine, str]] = ..., output_device: _Optional[_Union[_input_reader_pb2.InputReader.OutputDevice, str]] = ..., cache_gib: _Optional[float] = ..., num_threads: _Optional[int] = ..., jpeg_decoder: _Optional[_Union[_input_reader_pb2.InputReader.JpegDecoder, str]] = ..., kernel_device: _Optional[_Union[_input_reader_pb2.KernelDevice, str]] = ..., kernel_gpu_index: _Optional[int] = ..., reshuffle_each_iteration: bool = ..., index_dir: _Optional[str] = ..., dct_method: _Optional[_Union[_input_reader_pb2.DctMethod, str]] = ..., output: _Optional[_Union[_output_pb2.Output, _Mapping]] = ...) -> None: ...

class TFRecordInputReader(_message.Message):
    __slots__ = ["height", "input_path", "num_examples", "repetitions", "rheight", "rwidth", "width"]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    INPUT_PATH_FIELD_NUMBER: _ClassVar[int]
    NUM_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    REPETITIONS_FIELD_NUMBER: _ClassVar[int]
    RHEIGHT_FIELD_NUMBER: _ClassVar[int]
    RWIDTH_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    input_path: _containers.RepeatedScalarFieldContainer[str]
    num_examples: int
    repetitions: int
    rheight: int
    rwidth: int
    width: int
    def __init__(self, input_path: _Optional[_Iterable[str]] = ..., num_examples: _Optional[int] = ..., repetitions: _Optional[int] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., rheight: _Optional[int] = ..., rwidth: _Optional[int] = ...) -> None: ...

class KeyNames(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
