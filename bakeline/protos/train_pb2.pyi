from bakeline.protos import preprocessor_pb2 as _preprocessor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrainConfig(_message.Message):
    __slots__ = ["batch_size", "data_augmentation_options", "fine_tune_checkpoint", "fine_tune_checkpoint_type", "max_number_of_boxes", "merge_multiple_label_boxes", "num_steps", "retain_original_images", "unpad_groundtruth_tensors", "use_bfloat16", "use_multiclass_scores"]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    DATA_AUGMENTATION_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    FINE_TUNE_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    FINE_TUNE_CHECKPOINT_TYPE_FIELD_NUMBER: _ClassVar[int]
    MAX_NUMBER_OF_BOXES_FIELD_NUMBER: _ClassVar[int]
    MERGE_MULTIPLE_LABEL_BOXES_FIELD_NUMBER: _ClassVar[int]
    NUM_STEPS_FIELD_NUMBER: _ClassVar[int]
    RETAIN_ORIGINAL_IMAGES_FIELD_NUMBER: _ClassVar[int]
    UNPAD_GROUNDTRUTH_TENSORS_FIELD_NUMBER: _ClassVar[int]
    USE_BFLOAT16_FIELD_NUMBER: _ClassVar[int]
    USE_MULTICLASS_SCORES_FIELD_NUMBER: _ClassVar[int]
    batch_size: int
    data_augmentation_options: _containers.RepeatedCompositeFieldContainer[_preprocessor_pb2.PreprocessingStep]
    fine_tune_checkpoint: str
    fine_tune_checkpoint_type: str
    max_number_of_boxes: int
    merge_multiple_label_boxes: bool
    num_steps: int
    retain_original_images: bool
    unpad_groundtruth_tensors: bool
    use_bfloat16: bool
    use_multiclass_scores: bool
    def __init__(self, batch_size: _Optional[int] = ..., data_augmentation_options: _Optional[_Iterable[_Union[_preprocessor_pb2.PreprocessingStep, _Mapping]]] = ..., merge_multiple_label_boxes: bool = ..., max_number_of_boxes: _Optional[int] = ..., retain_original_images: bool = ..., use_multiclass_scores: bool = ..., use_bfloat16: bool = ..., fine_tune_checkpoint: _Optional[str] = ..., num_steps: _Optional[int] = ..., unpad_groundtruth_tensors: bool = ..., fine_tune_checkpoint_type: _Optional[str] = ...) -> None: ...
