from bakeline.protos import kernel_steps_pb2 as _kernel_steps_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PreprocessingStep(_message.Message):
    __slots__ = ["bake_skeleton", "skeleton_to_mask"]
    BAKE_SKELETON_FIELD_NUMBER: _ClassVar[int]
    SKELETON_TO_MASK_FIELD_NUMBER: _ClassVar[int]
    bake_skeleton: _kernel_steps_pb2.BakeSkeleton
    skeleton_to_mask: _kernel_steps_pb2.SkeletonToMask
    def __init__(self, bake_skeleton: _Optional[_Union[_kernel_steps_pb2.BakeSkeleton, _Mapping]] = ..., skeleton_to_mask: _Optional[_Union[_kernel_steps_pb2.SkeletonToMask, _Mapping]] = ...) -> None: ...
