from bakeline.protos import output_pb2 as _output_pb2
from bakeline.protos import preprocessor_pb2 as _preprocessor_pb2
from bakeline.protos import volume_reader_pb2 as _volume_reader_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf.internal import python_message as _python_message
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

AUTO: KernelDevice
BATCH: Engine
BUFFER: ShuffleMode
CPU: KernelDevice
DEFAULT: InstanceMaskType
DESCRIPTOR: _descriptor.FileDescriptor
DETECT: RecordLayout
DETECTION: RecordLayout
FAIL: BadRecordPolicy
GLOBAL: ShuffleMode
GPU: KernelDevice
GRAPH: Engine
INPUT_DEFAULT: InputType
INTEGER_ACCURATE: DctMethod
INTEGER_FAST: DctMethod
NUMERICAL_MASKS: InstanceMaskType
PNG_MASKS: InstanceMaskType
SEGMENTATION: RecordLayout
SEQUENCE: RecordLayout
SKIP: BadRecordPolicy
TENSOR: RecordLayout
TF_EXAMPLE: InputType
TF_SEQUENCE_EXAMPLE: InputType
VOLUME: RecordLayout

class DataService(_message.Message):
    __slots__ = ["address", "job_name"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    JOB_NAME_FIELD_NUMBER: _ClassVar[int]
    address: str
    job_name: str
    def __init__(self, address: _Optional[str] = ..., job_name: _Optional[str] = ...) -> None: ...

class ExternalInputReader(_message.Message):
    __slots__ = []
    Extensions: _python_message._ExtensionDict
    def __init__(self) -> None: ...

class Feature(_message.Message):
    __slots__ = ["channels", "dtype", "key", "name", "shape", "type"]
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    BYTES: Feature.Type
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    FLOAT: Feature.Type
    IMAGE: Feature.Type
    INT64: Feature.Type
    KEY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RAW: Feature.Type
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR: Feature.Type
    TYPE_FIELD_NUMBER: _ClassVar[int]
    channels: int
    dtype: str
    key: str
    name: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    type: Feature.Type
    def __init__(self, key: _Optional[str] = ..., type: _Optional[_Union[Feature.Type, str]] = ..., name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ..., channels: _Optional[int] = ...) -> None: ...

class IdentityBatches(_message.Message):
    __slots__ = ["feature", "k", "p"]
    FEATURE_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    P_FIELD_NUMBER: _ClassVar[int]
    feature: str
    k: int
    p: int
    def __init__(self, feature: _Optional[str] = ..., p: _Optional[int] = ..., k: _Optional[int] = ...) -> None: ...

class InputReader(_message.Message):
    __slots__ = ["apply_exif_orientation", "approximate_pixels", "cache_gib", "compact_masks", "data_service", "dct_method", "drop_remainder", "engine", "expand_labels_hierarchy", "external_input_reader", "feature", "filenames_shuffle_buffer_size", "frame_index", "group_by_aspect_ratio", "identity_batches", "include_source_id", "include_true_image_shape", "include_valid_mask", "index_dir", "input_type", "jpeg_decoder", "keep_16_bits", "kernel_device", "kernel_gpu_index", "keypoint_type_weight", "label_map_path", "layout", "load_context_features", "load_context_image_ids", "load_dense_pose", "load_instance_masks", "load_keypoint_depth_features", "load_multiclass_scores", "load_track_id", "mask_type", "max_image_pixels", "max_number_of_boxes", "max_record_bytes", "min_after_dequeue", "name", "num_additional_channels", "num_epochs", "num_keypoints", "num_parallel_batches", "num_parallel_map_calls", "num_prefetch_batches", "num_readers", "num_threads", "on_bad_annotation", "on_bad_record", "output", "output_device", "prefetch_size", "queue_capacity", "read_block_length", "reshuffle_each_iteration", "sample_1_of_n_examples", "sample_from_datasets_weights", "seed", "shuffle", "shuffle_buffer_size", "shuffle_mode", "step", "strict", "tf_record_input_reader", "use_display_name", "use_keypoint_label_map", "volume_input_reader"]
    class BadAnnotationPolicy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class JpegDecoder(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class OutputDevice(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    APPLY_EXIF_ORIENTATION_FIELD_NUMBER: _ClassVar[int]
    APPROXIMATE_PIXELS_FIELD_NUMBER: _ClassVar[int]
    CACHE_GIB_FIELD_NUMBER: _ClassVar[int]
    COMPACT_MASKS_FIELD_NUMBER: _ClassVar[int]
    DATA_SERVICE_FIELD_NUMBER: _ClassVar[int]
    DCT_METHOD_FIELD_NUMBER: _ClassVar[int]
    DROP: InputReader.BadAnnotationPolicy
    DROP_REMAINDER_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    EXPAND_LABELS_HIERARCHY_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    FAIL: InputReader.BadAnnotationPolicy
    FASTEST: InputReader.JpegDecoder
    FEATURE_FIELD_NUMBER: _ClassVar[int]
    FILENAMES_SHUFFLE_BUFFER_SIZE_FIELD_NUMBER: _ClassVar[int]
    FRAME_INDEX_FIELD_NUMBER: _ClassVar[int]
    GPU: InputReader.OutputDevice
    GROUP_BY_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    HOST: InputReader.OutputDevice
    IDENTITY_BATCHES_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_SOURCE_ID_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_TRUE_IMAGE_SHAPE_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_VALID_MASK_FIELD_NUMBER: _ClassVar[int]
    INDEX_DIR_FIELD_NUMBER: _ClassVar[int]
    INPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    JPEG_DECODER_FIELD_NUMBER: _ClassVar[int]
    KEEP: InputReader.BadAnnotationPolicy
    KEEP_16_BITS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_DEVICE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_GPU_INDEX_FIELD_NUMBER: _ClassVar[int]
    KEYPOINT_TYPE_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    LABEL_MAP_PATH_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    LIBJPEG: InputReader.JpegDecoder
    LOAD_CONTEXT_FEATURES_FIELD_NUMBER: _ClassVar[int]
    LOAD_CONTEXT_IMAGE_IDS_FIELD_NUMBER: _ClassVar[int]
    LOAD_DENSE_POSE_FIELD_NUMBER: _ClassVar[int]
    LOAD_INSTANCE_MASKS_FIELD_NUMBER: _ClassVar[int]
    LOAD_KEYPOINT_DEPTH_FEATURES_FIELD_NUMBER: _ClassVar[int]
    LOAD_MULTICLASS_SCORES_FIELD_NUMBER: _ClassVar[int]
    LOAD_TRACK_ID_FIELD_NUMBER: _ClassVar[int]
    MASK_TYPE_FIELD_NUMBER: _ClassVar[int]
    MAX_IMAGE_PIXELS_FIELD_NUMBER: _ClassVar[int]
    MAX_NUMBER_OF_BOXES_FIELD_NUMBER: _ClassVar[int]
    MAX_RECORD_BYTES_FIELD_NUMBER: _ClassVar[int]
    MIN_AFTER_DEQUEUE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUM_ADDITIONAL_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    NUM_EPOCHS_FIELD_NUMBER: _ClassVar[int]
    NUM_KEYPOINTS_FIELD_NUMBER: _ClassVar[int]
    NUM_PARALLEL_BATCHES_FIELD_NUMBER: _ClassVar[int]
    NUM_PARALLEL_MAP_CALLS_FIELD_NUMBER: _ClassVar[int]
    NUM_PREFETCH_BATCHES_FIELD_NUMBER: _ClassVar[int]
    NUM_READERS_FIELD_NUMBER: _ClassVar[int]
    NUM_THREADS_FIELD_NUMBER: _ClassVar[int]
    NVJPEG_CUDA: InputReader.JpegDecoder
    NVJPEG_HARDWARE: InputReader.JpegDecoder
    ON_BAD_ANNOTATION_FIELD_NUMBER: _ClassVar[int]
    ON_BAD_RECORD_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_DEVICE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    QUEUE_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    READ_BLOCK_LENGTH_FIELD_NUMBER: _ClassVar[int]
    RESHUFFLE_EACH_ITERATION_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_1_OF_N_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FROM_DATASETS_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_BUFFER_SIZE_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_MODE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    TF_RECORD_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    USE_DISPLAY_NAME_FIELD_NUMBER: _ClassVar[int]
    USE_KEYPOINT_LABEL_MAP_FIELD_NUMBER: _ClassVar[int]
    VOLUME_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    apply_exif_orientation: bool
    approximate_pixels: bool
    cache_gib: float
    compact_masks: bool
    data_service: DataService
    dct_method: DctMethod
    drop_remainder: bool
    engine: Engine
    expand_labels_hierarchy: bool
    external_input_reader: ExternalInputReader
    feature: _containers.RepeatedCompositeFieldContainer[Feature]
    filenames_shuffle_buffer_size: int
    frame_index: int
    group_by_aspect_ratio: bool
    identity_batches: IdentityBatches
    include_source_id: bool
    include_true_image_shape: bool
    include_valid_mask: bool
    index_dir: str
    input_type: InputType
    jpeg_decoder: InputReader.JpegDecoder
    keep_16_bits: bool
    kernel_device: KernelDevice
    kernel_gpu_index: int
    keypoint_type_weight: _containers.RepeatedScalarFieldContainer[float]
    label_map_path: str
    layout: RecordLayout
    load_context_features: bool
    load_context_image_ids: bool
    load_dense_pose: bool
    load_instance_masks: bool
    load_keypoint_depth_features: bool
    load_multiclass_scores: bool
    load_track_id: bool
    mask_type: InstanceMaskType
    max_image_pixels: int
    max_number_of_boxes: int
    max_record_bytes: int
    min_after_dequeue: int
    name: str
    num_additional_channels: int
    num_epochs: int
    num_keypoints: int
    num_parallel_batches: int
    num_parallel_map_calls: int
    num_prefetch_batches: int
    num_readers: int
    num_threads: int
    on_bad_annotation: InputReader.BadAnnotationPolicy
    on_bad_record: BadRecordPolicy
    output: _output_pb2.Output
    output_device: InputReader.OutputDevice
    prefetch_size: int
    queue_capacity: int
    read_block_length: int
    reshuffle_each_iteration: bool
    sample_1_of_n_examples: int
    sample_from_datasets_weights: _containers.RepeatedScalarFieldContainer[float]
    seed: int
    shuffle: bool
    shuffle_buffer_size: int
    shuffle_mode: ShuffleMode
    step: _containers.RepeatedCompositeFieldContainer[_preprocessor_pb2.PreprocessingStep]
    strict: bool
    tf_record_input_reader: TFRecordInputReader
    use_display_name: bool
    use_keypoint_label_map: bool
    volume_input_reader: _volume_reader_pb2.VolumeInputReader
    def __init__(self, name: _Optional[str] = ..., tf_record_input_reader: _Optional[_Union[TFRecordInputReader, _Mapping]] = ..., external_input_reader: _Optional[_Union[ExternalInputReader, _Mapping]] = ..., volume_input_reader: _Optional[_Union[_volume_reader_pb2.VolumeInputReader, _Mapping]] = ..., shuffle: bool = ..., shuffle_buffer_size: _Optional[int] = ..., filenames_shuffle_buffer_size: _Optional[int] = ..., num_epochs: _Optional[int] = ..., sample_1_of_n_examples: _Optional[int] = ..., num_readers: _Optional[int] = ..., read_block_length: _Optional[int] = ..., sample_from_datasets_weights: _Optional[_Iterable[float]] = ..., drop_remainder: bool = ..., num_parallel_batches: _Optional[int] = ..., num_parallel_map_calls: _Optional[int] = ..., num_prefetch_batches: _Optional[int] = ..., prefetch_size: _Optional[int] = ..., queue_capacity: _Optional[int] = ..., min_after_dequeue: _Optional[int] = ..., input_type: _Optional[_Union[InputType, str]] = ..., label_map_path: _Optional[str] = ..., use_display_name: bool = ..., expand_labels_hierarchy: bool = ..., load_instance_masks: bool = ..., mask_type: _Optional[_Union[InstanceMaskType, str]] = ..., num_keypoints: _Optional[int] = ..., load_keypoint_depth_features: bool = ..., use_keypoint_label_map: bool = ..., num_additional_channels: _Optional[int] = ..., load_multiclass_scores: bool = ..., load_context_features: bool = ..., load_context_image_ids: bool = ..., load_dense_pose: bool = ..., load_track_id: bool = ..., max_number_of_boxes: _Optional[int] = ..., keypoint_type_weight: _Optional[_Iterable[float]] = ..., include_source_id: bool = ..., frame_index: _Optional[int] = ..., seed: _Optional[int] = ..., step: _Optional[_Iterable[_Union[_preprocessor_pb2.PreprocessingStep, _Mapping]]] = ..., kernel_device: _Optional[_Union[KernelDevice, str]] = ..., kernel_gpu_index: _Optional[int] = ..., reshuffle_each_iteration: bool = ..., layout: _Optional[_Union[RecordLayout, str]] = ..., strict: bool = ..., approximate_pixels: bool = ..., compact_masks: bool = ..., shuffle_mode: _Optional[_Union[ShuffleMode, str]] = ..., index_dir: _Optional[str] = ..., data_service: _Optional[_Union[DataService, _Mapping]] = ..., on_bad_record: _Optional[_Union[BadRecordPolicy, str]] = ..., identity_batches: _Optional[_Union[IdentityBatches, _Mapping]] = ..., feature: _Optional[_Iterable[_Union[Feature, _Mapping]]] = ..., max_record_bytes: _Optional[int] = ..., max_image_pixels: _Optional[int] = ..., apply_exif_orientation: bool = ..., keep_16_bits: bool = ..., include_true_image_shape: bool = ..., engine: _Optional[_Union[Engine, str]] = ..., output_device: _Optional[_Union[InputReader.OutputDevice, str]] = ..., cache_gib: _Optional[float] = ..., num_threads: _Optional[int] = ..., jpeg_decoder: _Optional[_Union[InputReader.JpegDecoder, str]] = ..., include_valid_mask: bool = ..., output: _Optional[_Union[_output_pb2.Output, _Mapping]] = ..., group_by_aspect_ratio: bool = ..., on_bad_annotation: _Optional[_Union[InputReader.BadAnnotationPolicy, str]] = ..., dct_method: _Optional[_Union[DctMethod, str]] = ...) -> None: ...

class TFRecordInputReader(_message.Message):
    __slots__ = ["input_path"]
    INPUT_PATH_FIELD_NUMBER: _ClassVar[int]
    input_path: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, input_path: _Optional[_Iterable[str]] = ...) -> None: ...

class KernelDevice(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Engine(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class InstanceMaskType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class InputType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class RecordLayout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class ShuffleMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class BadRecordPolicy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class DctMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
