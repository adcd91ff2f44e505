from bakeline.protos import detector_steps_pb2 as _detector_steps_pb2
from bakeline.protos import image_kernel_steps_pb2 as _image_kernel_steps_pb2
from bakeline.protos import kernel_steps_pb2 as _kernel_steps_pb2
from bakeline.protos import volume_steps_pb2 as _volume_steps_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AdjustGamma(_message.Message):
    __slots__ = ["gain", "gamma"]
    GAIN_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    gain: float
    gamma: float
    def __init__(self, gamma: _Optional[float] = ..., gain: _Optional[float] = ...) -> None: ...

class AutoAugmentImage(_message.Message):
    __slots__ = ["policy_name"]
    POLICY_NAME_FIELD_NUMBER: _ClassVar[int]
    policy_name: str
    def __init__(self, policy_name: _Optional[str] = ...) -> None: ...

class ConvertClassLogitsToSoftmax(_message.Message):
    __slots__ = ["temperature"]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    temperature: float
    def __init__(self, temperature: _Optional[float] = ...) -> None: ...

class DropLabelProbabilistically(_message.Message):
    __slots__ = ["drop_probability", "label"]
    DROP_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    drop_probability: float
    label: int
    def __init__(self, label: _Optional[int] = ..., drop_probability: _Optional[float] = ...) -> None: ...

class NormalizeImage(_message.Message):
    __slots__ = ["original_maxval", "original_minval", "target_maxval", "target_minval"]
    ORIGINAL_MAXVAL_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_MINVAL_FIELD_NUMBER: _ClassVar[int]
    TARGET_MAXVAL_FIELD_NUMBER: _ClassVar[int]
    TARGET_MINVAL_FIELD_NUMBER: _ClassVar[int]
    original_maxval: float
    original_minval: float
    target_maxval: float
    target_minval: float
    def __init__(self, original_minval: _Optional[float] = ..., original_maxval: _Optional[float] = ..., target_minval: _Optional[float] = ..., target_maxval: _Optional[float] = ...) -> None: ...

class OneOf(_message.Message):
    __slots__ = ["probability", "step", "weights"]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    probability: float
    step: _containers.RepeatedCompositeFieldContainer[PreprocessingStep]
    weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, step: _Optional[_Iterable[_Union[PreprocessingStep, _Mapping]]] = ..., weights: _Optional[_Iterable[float]] = ..., probability: _Optional[float] = ...) -> None: ...

class PreprocessingStep(_message.Message):
    __slots__ = ["adjust_gamma", "affinities", "autoaugment_image", "bake_skeleton", "boundary_distance", "boundary_mask", "center_crop", "composite_background", "compute_entropy", "convert_class_logits_to_softmax", "drop_label_probabilistically", "estimate_foreground", "filter_by_entropy", "foreground_mask", "letterbox", "normalize_image", "normalize_volume", "one_hot_labels", "one_of", "rand_augment", "random_absolute_pad_image", "random_adjust_brightness", "random_adjust_contrast", "random_adjust_hue", "random_adjust_saturation", "random_affine", "random_affine_volume", "random_black_patches", "random_blur", "random_blur_volume", "random_brightness_volume", "random_contrast_volume", "random_copy_paste", "random_crop_image", "random_crop_pad_image", "random_crop_to_aspect_ratio", "random_crop_volume", "random_cutmix", "random_distort_color", "random_downscale_to_target_pixels", "random_elastic_volume", "random_erasing", "random_flip_volume", "random_gamma_volume", "random_horizontal_flip", "random_image_scale", "random_invert_volume", "random_jitter_boxes", "random_jpeg_quality", "random_missing_slices_volume", "random_mixup", "random_mosaic", "random_noise_volume", "random_pad_image", "random_patch_gaussian", "random_pixel_value_scale", "random_quarter_turns_volume", "random_resize_method", "random_resized_crop", "random_rgb_to_gray", "random_rotation90", "random_rotation_volume", "random_scale_crop_and_pad_to_square", "random_self_concat_image", "random_square_crop_by_scale", "random_vertical_flip", "remap_classes", "remap_labels", "resample_volume", "resize_image", "resize_shortest_edge", "rgb_to_gray", "scale_boxes_to_pixel_coordinates", "skeleton_to_mask", "ssd_random_crop", "ssd_random_crop_fixed_aspect_ratio", "ssd_random_crop_pad", "ssd_random_crop_pad_fixed_aspect_ratio", "subtract_channel_mean", "user_step"]
    ADJUST_GAMMA_FIELD_NUMBER: _ClassVar[int]
    AFFINITIES_FIELD_NUMBER: _ClassVar[int]
    AUTOAUGMENT_IMAGE_FIELD_NUMBER: _ClassVar[int]
    BAKE_SKELETON_FIELD_NUMBER: _ClassVar[int]
    BOUNDARY_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    BOUNDARY_MASK_FIELD_NUMBER: _ClassVar[int]
    CENTER_CROP_FIELD_NUMBER: _ClassVar[int]
    COMPOSITE_BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_ENTROPY_FIELD_NUMBER: _ClassVar[int]
    CONVERT_CLASS_LOGITS_TO_SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    DROP_LABEL_PROBABILISTICALLY_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_FOREGROUND_FIELD_NUMBER: _ClassVar[int]
    FILTER_BY_ENTROPY_FIELD_NUMBER: _ClassVar[int]
    FOREGROUND_MASK_FIELD_NUMBER: _ClassVar[int]
    LETTERBOX_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_IMAGE_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_VOLUME_FIELD_NUMBER: _ClassVar[int]
    ONE_HOT_LABELS_FIELD_NUMBER: _ClassVar[int]
    ONE_OF_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ABSOLUTE_PAD_IMAGE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ADJUST_BRIGHTNESS_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ADJUST_CONTRAST_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ADJUST_HUE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ADJUST_SATURATION_FIELD_NUMBER: _ClassVar[int]
    RANDOM_AFFINE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_AFFINE_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_BLACK_PATCHES_FIELD_NUMBER: _ClassVar[int]
    RANDOM_BLUR_FIELD_NUMBER: _ClassVar[int]
    RANDOM_BLUR_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_BRIGHTNESS_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CONTRAST_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COPY_PASTE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CROP_IMAGE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CROP_PAD_IMAGE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CROP_TO_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CROP_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_CUTMIX_FIELD_NUMBER: _ClassVar[int]
    RANDOM_DISTORT_COLOR_FIELD_NUMBER: _ClassVar[int]
    RANDOM_DOWNSCALE_TO_TARGET_PIXELS_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ELASTIC_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ERASING_FIELD_NUMBER: _ClassVar[int]
    RANDOM_FLIP_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_GAMMA_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_HORIZONTAL_FLIP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_IMAGE_SCALE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_INVERT_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_JITTER_BOXES_FIELD_NUMBER: _ClassVar[int]
    RANDOM_JPEG_QUALITY_FIELD_NUMBER: _ClassVar[int]
    RANDOM_MISSING_SLICES_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_MIXUP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_MOSAIC_FIELD_NUMBER: _ClassVar[int]
    RANDOM_NOISE_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_PAD_IMAGE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_PATCH_GAUSSIAN_FIELD_NUMBER: _ClassVar[int]
    RANDOM_PIXEL_VALUE_SCALE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_QUARTER_TURNS_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_RESIZED_CROP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_RESIZE_METHOD_FIELD_NUMBER: _ClassVar[int]
    RANDOM_RGB_TO_GRAY_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ROTATION90_FIELD_NUMBER: _ClassVar[int]
    RANDOM_ROTATION_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RANDOM_SCALE_CROP_AND_PAD_TO_SQUARE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_SELF_CONCAT_IMAGE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_SQUARE_CROP_BY_SCALE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_VERTICAL_FLIP_FIELD_NUMBER: _ClassVar[int]
    RAND_AUGMENT_FIELD_NUMBER: _ClassVar[int]
    REMAP_CLASSES_FIELD_NUMBER: _ClassVar[int]
    REMAP_LABELS_FIELD_NUMBER: _ClassVar[int]
    RESAMPLE_VOLUME_FIELD_NUMBER: _ClassVar[int]
    RESIZE_IMAGE_FIELD_NUMBER: _ClassVar[int]
    RESIZE_SHORTEST_EDGE_FIELD_NUMBER: _ClassVar[int]
    RGB_TO_GRAY_FIELD_NUMBER: _ClassVar[int]
    SCALE_BOXES_TO_PIXEL_COORDINATES_FIELD_NUMBER: _ClassVar[int]
    SKELETON_TO_MASK_FIELD_NUMBER: _ClassVar[int]
    SSD_RANDOM_CROP_FIELD_NUMBER: _ClassVar[int]
    SSD_RANDOM_CROP_FIXED_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    SSD_RANDOM_CROP_PAD_FIELD_NUMBER: _ClassVar[int]
    SSD_RANDOM_CROP_PAD_FIXED_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    SUBTRACT_CHANNEL_MEAN_FIELD_NUMBER: _ClassVar[int]
    USER_STEP_FIELD_NUMBER: _ClassVar[int]
    adjust_gamma: AdjustGamma
    affinities: _kernel_steps_pb2.Affinities
    autoaugment_image: AutoAugmentImage
    bake_skeleton: _kernel_steps_pb2.BakeSkeleton
    boundary_distance: _kernel_steps_pb2.BoundaryDistance
    boundary_mask: _kernel_steps_pb2.BoundaryMask
    center_crop: _detector_steps_pb2.CenterCrop
    composite_background: _image_kernel_steps_pb2.CompositeBackground
    compute_entropy: _image_kernel_steps_pb2.ComputeEntropy
    convert_class_logits_to_softmax: ConvertClassLogitsToSoftmax
    drop_label_probabilistically: DropLabelProbabilistically
    estimate_foreground: _image_kernel_steps_pb2.EstimateForeground
    filter_by_entropy: _image_kernel_steps_pb2.FilterByEntropy
    foreground_mask: _kernel_steps_pb2.ForegroundMask
    letterbox: _detector_steps_pb2.Letterbox
    normalize_image: NormalizeImage
    normalize_volume: _volume_steps_pb2.NormalizeVolume
    one_hot_labels: _kernel_steps_pb2.OneHotLabels
    one_of: OneOf
    rand_augment: _detector_steps_pb2.RandAugment
    random_absolute_pad_image: RandomAbsolutePadImage
    random_adjust_brightness: RandomAdjustBrightness
    random_adjust_contrast: RandomAdjustContrast
    random_adjust_hue: RandomAdjustHue
    random_adjust_saturation: RandomAdjustSaturation
    random_affine: _detector_steps_pb2.RandomAffine
    random_affine_volume: _volume_steps_pb2.RandomAffineVolume
    random_black_patches: RandomBlackPatches
    random_blur: _detector_steps_pb2.RandomBlur
    random_blur_volume: _volume_steps_pb2.RandomBlurVolume
    random_brightness_volume: _volume_steps_pb2.RandomBrightnessVolume
    random_contrast_volume: _volume_steps_pb2.RandomContrastVolume
    random_copy_paste: _detector_steps_pb2.RandomCopyPaste
    random_crop_image: RandomCropImage
    random_crop_pad_image: RandomCropPadImage
    random_crop_to_aspect_ratio: RandomCropToAspectRatio
    random_crop_volume: _volume_steps_pb2.RandomCropVolume
    random_cutmix: _detector_steps_pb2.RandomCutmix
    random_distort_color: RandomDistortColor
    random_downscale_to_target_pixels: RandomDownscaleToTargetPixels
    random_elastic_volume: _volume_steps_pb2.RandomElasticVolume
    random_erasing: _detector_steps_pb2.RandomErasing
    random_flip_volume: _volume_steps_pb2.RandomFlipVolume
    random_gamma_volume: _volume_steps_pb2.RandomGammaVolume
    random_horizontal_flip: RandomHorizontalFlip
    random_image_scale: RandomImageScale
    random_invert_volume: _volume_steps_pb2.RandomInvertVolume
    random_jitter_boxes: RandomJitterBoxes
    random_jpeg_quality: RandomJpegQuality
    random_missing_slices_volume: _volume_steps_pb2.RandomMissingSlicesVolume
    random_mixup: _detector_steps_pb2.RandomMixup
    random_mosaic: _detector_steps_pb2.RandomMosaic
    random_noise_volume: _volume_steps_pb2.RandomNoiseVolume
    random_pad_image: RandomPadImage
    random_patch_gaussian: RandomPatchGaussian
    random_pixel_value_scale: RandomPixelValueScale
    random_quarter_turns_volume: _volume_steps_pb2.RandomQuarterTurnsVolume
    random_resize_method: RandomResizeMethod
    random_resized_crop: _detector_steps_pb2.RandomResizedCrop
    random_rgb_to_gray: RandomRGBtoGray
    random_rotation90: RandomRotation90
    random_rotation_volume: _volume_steps_pb2.RandomRotationVolume
    random_scale_crop_and_pad_to_square: RandomScaleCropAndPadToSquare
    random_self_concat_image: RandomSelfConcatImage
    random_square_crop_by_scale: RandomSquareCropByScale
    random_vertical_flip: RandomVerticalFlip
    remap_classes: _detector_steps_pb2.RemapClasses
    remap_labels: RemapLabels
    resample_volume: _volume_steps_pb2.ResampleVolume
    resize_image: ResizeImage
    resize_shortest_edge: _detector_steps_pb2.ResizeShortestEdge
    rgb_to_gray: RGBtoGray
    scale_boxes_to_pixel_coordinates: ScaleBoxesToPixelCoordinates
    skeleton_to_mask: _kernel_steps_pb2.SkeletonToMask
    ssd_random_crop: SSDRandomCrop
    ssd_random_crop_fixed_aspect_ratio: SSDRandomCropFixedAspectRatio
    ssd_random_crop_pad: SSDRandomCropPad
    ssd_random_crop_pad_fixed_aspect_ratio: SSDRandomCropPadFixedAspectRatio
    subtract_channel_mean: SubtractChannelMean
    user_step: UserStep
    def __init__(self, normalize_image: _Optional[_Union[NormalizeImage, _Mapping]] = ..., random_horizontal_flip: _Optional[_Union[RandomHorizontalFlip, _Mapping]] = ..., random_pixel_value_scale: _Optional[_Union[RandomPixelValueScale, _Mapping]] = ..., random_image_scale: _Optional[_Union[RandomImageScale, _Mapping]] = ..., random_rgb_to_gray: _Optional[_Union[RandomRGBtoGray, _Mapping]] = ..., random_adjust_brightness: _Optional[_Union[RandomAdjustBrightness, _Mapping]] = ..., random_adjust_contrast: _Optional[_Union[RandomAdjustContrast, _Mapping]] = ..., random_adjust_hue: _Optional[_Union[RandomAdjustHue, _Mapping]] = ..., random_adjust_saturation: _Optional[_Union[RandomAdjustSaturation, _Mapping]] = ..., random_distort_color: _Optional[_Union[RandomDistortColor, _Mapping]] = ..., random_jitter_boxes: _Optional[_Union[RandomJitterBoxes, _Mapping]] = ..., random_crop_image: _Optional[_Union[RandomCropImage, _Mapping]] = ..., random_pad_image: _Optional[_Union[RandomPadImage, _Mapping]] = ..., random_crop_pad_image: _Optional[_Union[RandomCropPadImage, _Mapping]] = ..., random_crop_to_aspect_ratio: _Optional[_Union[RandomCropToAspectRatio, _Mapping]] = ..., random_black_patches: _Optional[_Union[RandomBlackPatches, _Mapping]] = ..., random_resize_method: _Optional[_Union[RandomResizeMethod, _Mapping]] = ..., scale_boxes_to_pixel_coordinates: _Optional[_Union[ScaleBoxesToPixelCoordinates, _Mapping]] = ..., resize_image: _Optional[_Union[ResizeImage, _Mapping]] = ..., subtract_channel_mean: _Optional[_Union[SubtractChannelMean, _Mapping]] = ..., ssd_random_crop: _Optional[_Union[SSDRandomCrop, _Mapping]] = ..., ssd_random_crop_pad: _Optional[_Union[SSDRandomCropPad, _Mapping]] = ..., ssd_random_crop_fixed_aspect_ratio: _Optional[_Union[SSDRandomCropFixedAspectRatio, _Mapping]] = ..., ssd_random_crop_pad_fixed_aspect_ratio: _Optional[_Union[SSDRandomCropPadFixedAspectRatio, _Mapping]] = ..., random_vertical_flip: _Optional[_Union[RandomVerticalFlip, _Mapping]] = ..., random_rotation90: _Optional[_Union[RandomRotation90, _Mapping]] = ..., rgb_to_gray: _Optional[_Union[RGBtoGray, _Mapping]] = ..., convert_class_logits_to_softmax: _Optional[_Union[ConvertClassLogitsToSoftmax, _Mapping]] = ..., random_absolute_pad_image: _Optional[_Union[RandomAbsolutePadImage, _Mapping]] = ..., random_self_concat_image: _Optional[_Union[RandomSelfConcatImage, _Mapping]] = ..., autoaugment_image: _Optional[_Union[AutoAugmentImage, _Mapping]] = ..., drop_label_probabilistically: _Optional[_Union[DropLabelProbabilistically, _Mapping]] = ..., remap_labels: _Optional[_Union[RemapLabels, _Mapping]] = ..., random_jpeg_quality: _Optional[_Union[RandomJpegQuality, _Mapping]] = ..., random_downscale_to_target_pixels: _Optional[_Union[RandomDownscaleToTargetPixels, _Mapping]] = ..., random_patch_gaussian: _Optional[_Union[RandomPatchGaussian, _Mapping]] = ..., random_square_crop_by_scale: _Optional[_Union[RandomSquareCropByScale, _Mapping]] = ..., random_scale_crop_and_pad_to_square: _Optional[_Union[RandomScaleCropAndPadToSquare, _Mapping]] = ..., adjust_gamma: _Optional[_Union[AdjustGamma, _Mapping]] = ..., bake_skeleton: _Optional[_Union[_kernel_steps_pb2.BakeSkeleton, _Mapping]] = ..., skeleton_to_mask: _Optional[_Union[_kernel_steps_pb2.SkeletonToMask, _Mapping]] = ..., user_step: _Optional[_Union[UserStep, _Mapping]] = ..., foreground_mask: _Optional[_Union[_kernel_steps_pb2.ForegroundMask, _Mapping]] = ..., boundary_mask: _Optional[_Union[_kernel_steps_pb2.BoundaryMask, _Mapping]] = ..., affinities: _Optional[_Union[_kernel_steps_pb2.Affinities, _Mapping]] = ..., boundary_distance: _Optional[_Union[_kernel_steps_pb2.BoundaryDistance, _Mapping]] = ..., one_hot_labels: _Optional[_Union[_kernel_steps_pb2.OneHotLabels, _Mapping]] = ..., estimate_foreground: _Optional[_Union[_image_kernel_steps_pb2.EstimateForeground, _Mapping]] = ..., composite_background: _Optional[_Union[_image_kernel_steps_pb2.CompositeBackground, _Mapping]] = ..., compute_entropy: _Optional[_Union[_image_kernel_steps_pb2.ComputeEntropy, _Mapping]] = ..., filter_by_entropy: _Optional[_Union[_image_kernel_steps_pb2.FilterByEntropy, _Mapping]] = ..., random_crop_volume: _Optional[_Union[_volume_steps_pb2.RandomCropVolume, _Mapping]] = ..., random_flip_volume: _Optional[_Union[_volume_steps_pb2.RandomFlipVolume, _Mapping]] = ..., random_affine_volume: _Optional[_Union[_volume_steps_pb2.RandomAffineVolume, _Mapping]] = ..., random_elastic_volume: _Optional[_Union[_volume_steps_pb2.RandomElasticVolume, _Mapping]] = ..., random_brightness_volume: _Optional[_Union[_volume_steps_pb2.RandomBrightnessVolume, _Mapping]] = ..., random_contrast_volume: _Optional[_Union[_volume_steps_pb2.RandomContrastVolume, _Mapping]] = ..., random_noise_volume: _Optional[_Union[_volume_steps_pb2.RandomNoiseVolume, _Mapping]] = ..., random_invert_volume: _Optional[_Union[_volume_steps_pb2.RandomInvertVolume, _Mapping]] = ..., normalize_volume: _Optional[_Union[_volume_steps_pb2.NormalizeVolume, _Mapping]] = ..., resample_volume: _Optional[_Union[_volume_steps_pb2.ResampleVolume, _Mapping]] = ..., random_quarter_turns_volume: _Optional[_Union[_volume_steps_pb2.RandomQuarterTurnsVolume, _Mapping]] = ..., random_rotation_volume: _Optional[_Union[_volume_steps_pb2.RandomRotationVolume, _Mapping]] = ..., random_gamma_volume: _Optional[_Union[_volume_steps_pb2.RandomGammaVolume, _Mapping]] = ..., random_blur_volume: _Optional[_Union[_volume_steps_pb2.RandomBlurVolume, _Mapping]] = ..., random_missing_slices_volume: _Optional[_Union[_volume_steps_pb2.RandomMissingSlicesVolume, _Mapping]] = ..., letterbox: _Optional[_Union[_detector_steps_pb2.Letterbox, _Mapping]] = ..., resize_shortest_edge: _Optional[_Union[_detector_steps_pb2.ResizeShortestEdge, _Mapping]] = ..., center_crop: _Optional[_Union[_detector_steps_pb2.CenterCrop, _Mapping]] = ..., random_affine: _Optional[_Union[_detector_steps_pb2.RandomAffine, _Mapping]] = ..., random_blur: _Optional[_Union[_detector_steps_pb2.RandomBlur, _Mapping]] = ..., rand_augment: _Optional[_Union[_detector_steps_pb2.RandAugment, _Mapping]] = ..., random_mosaic: _Optional[_Union[_detector_steps_pb2.RandomMosaic, _Mapping]] = ..., random_mixup: _Optional[_Union[_detector_steps_pb2.RandomMixup, _Mapping]] = ..., random_copy_paste: _Optional[_Union[_detector_steps_pb2.RandomCopyPaste, _Mapping]] = ..., remap_classes: _Optional[_Union[_detector_steps_pb2.RemapClasses, _Mapping]] = ..., random_resized_crop: _Optional[_Union[_detector_steps_pb2.RandomResizedCrop, _Mapping]] = ..., random_erasing: _Optional[_Union[_detector_steps_pb2.RandomErasing, _Mapping]] = ..., random_cutmix: _Optional[_Union[_detector_steps_pb2.RandomCutmix, _Mapping]] = ..., one_of: _Optional[_Union[OneOf, _Mapping]] = ...) -> None: ...

class RGBtoGray(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class RandomAbsolutePadImage(_message.Message):
    __slots__ = ["max_height_padding", "max_width_padding", "pad_color"]
    MAX_HEIGHT_PADDING_FIELD_NUMBER: _ClassVar[int]
    MAX_WIDTH_PADDING_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_FIELD_NUMBER: _ClassVar[int]
    max_height_padding: int
    max_width_padding: int
    pad_color: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, max_height_padding: _Optional[int] = ..., max_width_padding: _Optional[int] = ..., pad_color: _Optional[_Iterable[float]] = ...) -> None: ...

class RandomAdjustBrightness(_message.Message):
    __slots__ = ["max_delta"]
    MAX_DELTA_FIELD_NUMBER: _ClassVar[int]
    max_delta: float
    def __init__(self, max_delta: _Optional[float] = ...) -> None: ...

class RandomAdjustContrast(_message.Message):
    __slots__ = ["max_delta", "min_delta"]
    MAX_DELTA_FIELD_NUMBER: _ClassVar[int]
    MIN_DELTA_FIELD_NUMBER: _ClassVar[int]
    max_delta: float
    min_delta: float
    def __init__(self, min_delta: _Optional[float] = ..., max_delta: _Optional[float] = ...) -> None: ...

class RandomAdjustHue(_message.Message):
    __slots__ = ["max_delta"]
    MAX_DELTA_FIELD_NUMBER: _ClassVar[int]
    max_delta: float
    def __init__(self, max_delta: _Optional[float] = ...) -> None: ...

class RandomAdjustSaturation(_message.Message):
    __slots__ = ["max_delta", "min_delta"]
    MAX_DELTA_FIELD_NUMBER: _ClassVar[int]
    MIN_DELTA_FIELD_NUMBER: _ClassVar[int]
    max_delta: float
    min_delta: float
    def __init__(self, min_delta: _Optional[float] = ..., max_delta: _Optional[float] = ...) -> None: ...

class RandomBlackPatches(_message.Message):
    __slots__ = ["max_black_patches", "probability", "size_to_image_ratio"]
    MAX_BLACK_PATCHES_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    SIZE_TO_IMAGE_RATIO_FIELD_NUMBER: _ClassVar[int]
    max_black_patches: int
    probability: float
    size_to_image_ratio: float
    def __init__(self, max_black_patches: _Optional[int] = ..., probability: _Optional[float] = ..., size_to_image_ratio: _Optional[float] = ...) -> None: ...

class RandomCropImage(_message.Message):
    __slots__ = ["clip_boxes", "max_area", "max_aspect_ratio", "min_area", "min_aspect_ratio", "min_object_covered", "overlap_thresh", "random_coef"]
    CLIP_BOXES_FIELD_NUMBER: _ClassVar[int]
    MAX_AREA_FIELD_NUMBER: _ClassVar[int]
    MAX_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_OBJECT_COVERED_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_THRESH_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    clip_boxes: bool
    max_area: float
    max_aspect_ratio: float
    min_area: float
    min_aspect_ratio: float
    min_object_covered: float
    overlap_thresh: float
    random_coef: float
    def __init__(self, min_object_covered: _Optional[float] = ..., min_aspect_ratio: _Optional[float] = ..., max_aspect_ratio: _Optional[float] = ..., min_area: _Optional[float] = ..., max_area: _Optional[float] = ..., overlap_thresh: _Optional[float] = ..., random_coef: _Optional[float] = ..., clip_boxes: bool = ...) -> None: ...

class RandomCropPadImage(_message.Message):
    __slots__ = ["clip_boxes", "max_area", "max_aspect_ratio", "max_padded_size_ratio", "min_area", "min_aspect_ratio", "min_object_covered", "min_padded_size_ratio", "overlap_thresh", "pad_color", "random_coef"]
    CLIP_BOXES_FIELD_NUMBER: _ClassVar[int]
    MAX_AREA_FIELD_NUMBER: _ClassVar[int]
    MAX_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MAX_PADDED_SIZE_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_OBJECT_COVERED_FIELD_NUMBER: _ClassVar[int]
    MIN_PADDED_SIZE_RATIO_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_THRESH_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    clip_boxes: bool
    max_area: float
    max_aspect_ratio: float
    max_padded_size_ratio: _containers.RepeatedScalarFieldContainer[float]
    min_area: float
    min_aspect_ratio: float
    min_object_covered: float
    min_padded_size_ratio: _containers.RepeatedScalarFieldContainer[float]
    overlap_thresh: float
    pad_color: _containers.RepeatedScalarFieldContainer[float]
    random_coef: float
    def __init__(self, min_object_covered: _Optional[float] = ..., min_aspect_ratio: _Optional[float] = ..., max_aspect_ratio: _Optional[float] = ..., min_area: _Optional[float] = ..., max_area: _Optional[float] = ..., overlap_thresh: _Optional[float] = ..., random_coef: _Optional[float] = ..., min_padded_size_ratio: _Optional[_Iterable[float]] = ..., max_padded_size_ratio: _Optional[_Iterable[float]] = ..., pad_color: _Optional[_Iterable[float]] = ..., clip_boxes: bool = ...) -> None: ...

class RandomCropToAspectRatio(_message.Message):
    __slots__ = ["aspect_ratio", "clip_boxes", "overlap_thresh"]
    ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    CLIP_BOXES_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_THRESH_FIELD_NUMBER: _ClassVar[int]
    aspect_ratio: float
    clip_boxes: bool
    overlap_thresh: float
    def __init__(self, aspect_ratio: _Optional[float] = ..., overlap_thresh: _Optional[float] = ..., clip_boxes: bool = ...) -> None: ...

class RandomDistortColor(_message.Message):
    __slots__ = ["color_ordering"]
    COLOR_ORDERING_FIELD_NUMBER: _ClassVar[int]
    color_ordering: int
    def __init__(self, color_ordering: _Optional[int] = ...) -> None: ...

class RandomDownscaleToTargetPixels(_message.Message):
    __slots__ = ["max_target_pixels", "min_target_pixels", "random_coef"]
    MAX_TARGET_PIXELS_FIELD_NUMBER: _ClassVar[int]
    MIN_TARGET_PIXELS_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    max_target_pixels: int
    min_target_pixels: int
    random_coef: float
    def __init__(self, random_coef: _Optional[float] = ..., min_target_pixels: _Optional[int] = ..., max_target_pixels: _Optional[int] = ...) -> None: ...

class RandomHorizontalFlip(_message.Message):
    __slots__ = ["keypoint_flip_permutation", "probability"]
    KEYPOINT_FLIP_PERMUTATION_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    keypoint_flip_permutation: _containers.RepeatedScalarFieldContainer[int]
    probability: float
    def __init__(self, keypoint_flip_permutation: _Optional[_Iterable[int]] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomImageScale(_message.Message):
    __slots__ = ["max_scale_ratio", "min_scale_ratio"]
    MAX_SCALE_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_SCALE_RATIO_FIELD_NUMBER: _ClassVar[int]
    max_scale_ratio: float
    min_scale_ratio: float
    def __init__(self, min_scale_ratio: _Optional[float] = ..., max_scale_ratio: _Optional[float] = ...) -> None: ...

class RandomJitterBoxes(_message.Message):
    __slots__ = ["jitter_mode", "ratio"]
    class JitterMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    DEFAULT: RandomJitterBoxes.JitterMode
    EXPAND: RandomJitterBoxes.JitterMode
    EXPAND_SYMMETRIC: RandomJitterBoxes.JitterMode
    EXPAND_SYMMETRIC_XY: RandomJitterBoxes.JitterMode
    JITTER_MODE_FIELD_NUMBER: _ClassVar[int]
    RATIO_FIELD_NUMBER: _ClassVar[int]
    SHRINK: RandomJitterBoxes.JitterMode
    SHRINK_SYMMETRIC: RandomJitterBoxes.JitterMode
    SHRINK_SYMMETRIC_XY: RandomJitterBoxes.JitterMode
    jitter_mode: RandomJitterBoxes.JitterMode
    ratio: float
    def __init__(self, ratio: _Optional[float] = ..., jitter_mode: _Optional[_Union[RandomJitterBoxes.JitterMode, str]] = ...) -> None: ...

class RandomJpegQuality(_message.Message):
    __slots__ = ["max_jpeg_quality", "min_jpeg_quality", "random_coef"]
    MAX_JPEG_QUALITY_FIELD_NUMBER: _ClassVar[int]
    MIN_JPEG_QUALITY_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    max_jpeg_quality: int
    min_jpeg_quality: int
    random_coef: float
    def __init__(self, random_coef: _Optional[float] = ..., min_jpeg_quality: _Optional[int] = ..., max_jpeg_quality: _Optional[int] = ...) -> None: ...

class RandomPadImage(_message.Message):
    __slots__ = ["max_image_height", "max_image_width", "min_image_height", "min_image_width", "pad_color"]
    MAX_IMAGE_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    MAX_IMAGE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    MIN_IMAGE_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    MIN_IMAGE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_FIELD_NUMBER: _ClassVar[int]
    max_image_height: int
    max_image_width: int
    min_image_height: int
    min_image_width: int
    pad_color: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, min_image_height: _Optional[int] = ..., min_image_width: _Optional[int] = ..., max_image_height: _Optional[int] = ..., max_image_width: _Optional[int] = ..., pad_color: _Optional[_Iterable[float]] = ...) -> None: ...

class RandomPatchGaussian(_message.Message):
    __slots__ = ["max_gaussian_stddev", "max_patch_size", "min_gaussian_stddev", "min_patch_size", "random_coef"]
    MAX_GAUSSIAN_STDDEV_FIELD_NUMBER: _ClassVar[int]
    MAX_PATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    MIN_GAUSSIAN_STDDEV_FIELD_NUMBER: _ClassVar[int]
    MIN_PATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    max_gaussian_stddev: float
    max_patch_size: int
    min_gaussian_stddev: float
    min_patch_size: int
    random_coef: float
    def __init__(self, random_coef: _Optional[float] = ..., min_patch_size: _Optional[int] = ..., max_patch_size: _Optional[int] = ..., min_gaussian_stddev: _Optional[float] = ..., max_gaussian_stddev: _Optional[float] = ...) -> None: ...

class RandomPixelValueScale(_message.Message):
    __slots__ = ["maxval", "minval"]
    MAXVAL_FIELD_NUMBER: _ClassVar[int]
    MINVAL_FIELD_NUMBER: _ClassVar[int]
    maxval: float
    minval: float
    def __init__(self, minval: _Optional[float] = ..., maxval: _Optional[float] = ...) -> None: ...

class RandomRGBtoGray(_message.Message):
    __slots__ = ["probability"]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    probability: float
    def __init__(self, probability: _Optional[float] = ...) -> None: ...

class RandomResizeMethod(_message.Message):
    __slots__ = ["target_height", "target_width"]
    TARGET_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    TARGET_WIDTH_FIELD_NUMBER: _ClassVar[int]
    target_height: int
    target_width: int
    def __init__(self, target_height: _Optional[int] = ..., target_width: _Optional[int] = ...) -> None: ...

class RandomRotation90(_message.Message):
    __slots__ = ["keypoint_rot_permutation", "probability"]
    KEYPOINT_ROT_PERMUTATION_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    keypoint_rot_permutation: _containers.RepeatedScalarFieldContainer[int]
    probability: float
    def __init__(self, keypoint_rot_permutation: _Optional[_Iterable[int]] = ..., probability: _Optional[float] = ...) -> None: ...

class RandomScaleCropAndPadToSquare(_message.Message):
    __slots__ = ["output_size", "scale_max", "scale_min"]
    OUTPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    SCALE_MAX_FIELD_NUMBER: _ClassVar[int]
    SCALE_MIN_FIELD_NUMBER: _ClassVar[int]
    output_size: int
    scale_max: float
    scale_min: float
    def __init__(self, output_size: _Optional[int] = ..., scale_min: _Optional[float] = ..., scale_max: _Optional[float] = ...) -> None: ...

class RandomSelfConcatImage(_message.Message):
    __slots__ = ["concat_horizontal_probability", "concat_vertical_probability"]
    CONCAT_HORIZONTAL_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    CONCAT_VERTICAL_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    concat_horizontal_probability: float
    concat_vertical_probability: float
    def __init__(self, concat_vertical_probability: _Optional[float] = ..., concat_horizontal_probability: _Optional[float] = ...) -> None: ...

class RandomSquareCropByScale(_message.Message):
    __slots__ = ["max_border", "num_scales", "scale_max", "scale_min"]
    MAX_BORDER_FIELD_NUMBER: _ClassVar[int]
    NUM_SCALES_FIELD_NUMBER: _ClassVar[int]
    SCALE_MAX_FIELD_NUMBER: _ClassVar[int]
    SCALE_MIN_FIELD_NUMBER: _ClassVar[int]
    max_border: int
    num_scales: int
    scale_max: float
    scale_min: float
    def __init__(self, max_border: _Optional[int] = ..., scale_min: _Optional[float] = ..., scale_max: _Optional[float] = ..., num_scales: _Optional[int] = ...) -> None: ...

class RandomVerticalFlip(_message.Message):
    __slots__ = ["keypoint_flip_permutation", "probability"]
    KEYPOINT_FLIP_PERMUTATION_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    keypoint_flip_permutation: _containers.RepeatedScalarFieldContainer[int]
    probability: float
    def __init__(self, keypoint_flip_permutation: _Optional[_Iterable[int]] = ..., probability: _Optional[float] = ...) -> None: ...

class RemapLabels(_message.Message):
    __slots__ = ["new_label", "original_labels"]
    NEW_LABEL_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_LABELS_FIELD_NUMBER: _ClassVar[int]
    new_label: int
    original_labels: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, original_labels: _Optional[_Iterable[int]] = ..., new_label: _Optional[int] = ...) -> None: ...

class ResizeImage(_message.Message):
    __slots__ = ["antialias", "method", "new_height", "new_width"]
    class Method(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    AREA: ResizeImage.Method
    BICUBIC: ResizeImage.Method
    BILINEAR: ResizeImage.Method
    METHOD_FIELD_NUMBER: _ClassVar[int]
    NEAREST_NEIGHBOR: ResizeImage.Method
    NEW_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    NEW_WIDTH_FIELD_NUMBER: _ClassVar[int]
    antialias: bool
    method: ResizeImage.Method
    new_height: int
    new_width: int
    def __init__(self, new_height: _Optional[int] = ..., new_width: _Optional[int] = ..., method: _Optional[_Union[ResizeImage.Method, str]] = ..., antialias: bool = ...) -> None: ...

class SSDRandomCrop(_message.Message):
    __slots__ = ["operations"]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    operations: _containers.RepeatedCompositeFieldContainer[SSDRandomCropOperation]
    def __init__(self, operations: _Optional[_Iterable[_Union[SSDRandomCropOperation, _Mapping]]] = ...) -> None: ...

class SSDRandomCropFixedAspectRatio(_message.Message):
    __slots__ = ["aspect_ratio", "operations"]
    ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    aspect_ratio: float
    operations: _containers.RepeatedCompositeFieldContainer[SSDRandomCropFixedAspectRatioOperation]
    def __init__(self, operations: _Optional[_Iterable[_Union[SSDRandomCropFixedAspectRatioOperation, _Mapping]]] = ..., aspect_ratio: _Optional[float] = ...) -> None: ...

class SSDRandomCropFixedAspectRatioOperation(_message.Message):
    __slots__ = ["clip_boxes", "max_area", "min_area", "min_object_covered", "overlap_thresh", "random_coef"]
    CLIP_BOXES_FIELD_NUMBER: _ClassVar[int]
    MAX_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_OBJECT_COVERED_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_THRESH_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    clip_boxes: bool
    max_area: float
    min_area: float
    min_object_covered: float
    overlap_thresh: float
    random_coef: float
    def __init__(self, min_object_covered: _Optional[float] = ..., min_area: _Optional[float] = ..., max_area: _Optional[float] = ..., overlap_thresh: _Optional[float] = ..., random_coef: _Optional[float] = ..., clip_boxes: bool = ...) -> None: ...

class SSDRandomCropOperation(_message.Message):
    __slots__ = ["clip_boxes", "max_area", "max_aspect_ratio", "min_area", "min_aspect_ratio", "min_object_covered", "overlap_thresh", "random_coef"]
    CLIP_BOXES_FIELD_NUMBER: _ClassVar[int]
    MAX_AREA_FIELD_NUMBER: _ClassVar[int]
    MAX_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_OBJECT_COVERED_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_THRESH_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    clip_boxes: bool
    max_area: float
    max_aspect_ratio: float
    min_area: float
    min_aspect_ratio: float
    min_object_covered: float
    overlap_thresh: float
    random_coef: float
    def __init__(self, min_object_covered: _Optional[float] = ..., min_aspect_ratio: _Optional[float] = ..., max_aspect_ratio: _Optional[float] = ..., min_area: _Optional[float] = ..., max_area: _Optional[float] = ..., overlap_thresh: _Optional[float] = ..., random_coef: _Optional[float] = ..., clip_boxes: bool = ...) -> None: ...

class SSDRandomCropPad(_message.Message):
    __slots__ = ["operations"]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    operations: _containers.RepeatedCompositeFieldContainer[SSDRandomCropPadOperation]
    def __init__(self, operations: _Optional[_Iterable[_Union[SSDRandomCropPadOperation, _Mapping]]] = ...) -> None: ...

class SSDRandomCropPadFixedAspectRatio(_message.Message):
    __slots__ = ["aspect_ratio", "max_padded_size_ratio", "min_padded_size_ratio", "operations"]
    ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MAX_PADDED_SIZE_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_PADDED_SIZE_RATIO_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    aspect_ratio: float
    max_padded_size_ratio: _containers.RepeatedScalarFieldContainer[float]
    min_padded_size_ratio: _containers.RepeatedScalarFieldContainer[float]
    operations: _containers.RepeatedCompositeFieldContainer[SSDRandomCropPadFixedAspectRatioOperation]
    def __init__(self, operations: _Optional[_Iterable[_Union[SSDRandomCropPadFixedAspectRatioOperation, _Mapping]]] = ..., aspect_ratio: _Optional[float] = ..., min_padded_size_ratio: _Optional[_Iterable[float]] = ..., max_padded_size_ratio: _Optional[_Iterable[float]] = ...) -> None: ...

class SSDRandomCropPadFixedAspectRatioOperation(_message.Message):
    __slots__ = ["clip_boxes", "max_area", "max_aspect_ratio", "min_area", "min_aspect_ratio", "min_object_covered", "overlap_thresh", "random_coef"]
    CLIP_BOXES_FIELD_NUMBER: _ClassVar[int]
    MAX_AREA_FIELD_NUMBER: _ClassVar[int]
    MAX_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_OBJECT_COVERED_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_THRESH_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    clip_boxes: bool
    max_area: float
    max_aspect_ratio: float
    min_area: float
    min_aspect_ratio: float
    min_object_covered: float
    overlap_thresh: float
    random_coef: float
    def __init__(self, min_object_covered: _Optional[float] = ..., min_aspect_ratio: _Optional[float] = ..., max_aspect_ratio: _Optional[float] = ..., min_area: _Optional[float] = ..., max_area: _Optional[float] = ..., overlap_thresh: _Optional[float] = ..., random_coef: _Optional[float] = ..., clip_boxes: bool = ...) -> None: ...

class SSDRandomCropPadOperation(_message.Message):
    __slots__ = ["clip_boxes", "max_area", "max_aspect_ratio", "max_padded_size_ratio", "min_area", "min_aspect_ratio", "min_object_covered", "min_padded_size_ratio", "overlap_thresh", "pad_color_b", "pad_color_g", "pad_color_r", "random_coef"]
    CLIP_BOXES_FIELD_NUMBER: _ClassVar[int]
    MAX_AREA_FIELD_NUMBER: _ClassVar[int]
    MAX_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MAX_PADDED_SIZE_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_AREA_FIELD_NUMBER: _ClassVar[int]
    MIN_ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_OBJECT_COVERED_FIELD_NUMBER: _ClassVar[int]
    MIN_PADDED_SIZE_RATIO_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_THRESH_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_B_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_G_FIELD_NUMBER: _ClassVar[int]
    PAD_COLOR_R_FIELD_NUMBER: _ClassVar[int]
    RANDOM_COEF_FIELD_NUMBER: _ClassVar[int]
    clip_boxes: bool
    max_area: float
    max_aspect_ratio: float
    max_padded_size_ratio: _containers.RepeatedScalarFieldContainer[float]
    min_area: float
    min_aspect_ratio: float
    min_object_covered: float
    min_padded_size_ratio: _containers.RepeatedScalarFieldContainer[float]
    overlap_thresh: float
    pad_color_b: float
    pad_color_g: float
    pad_color_r: float
    random_coef: float
    def __init__(self, min_object_covered: _Optional[float] = ..., min_aspect_ratio: _Optional[float] = ..., max_aspect_ratio: _Optional[float] = ..., min_area: _Optional[float] = ..., max_area: _Optional[float] = ..., overlap_thresh: _Optional[float] = ..., random_coef: _Optional[float] = ..., min_padded_size_ratio: _Optional[_Iterable[float]] = ..., max_padded_size_ratio: _Optional[_Iterable[float]] = ..., pad_color_r: _Optional[float] = ..., pad_color_g: _Optional[float] = ..., pad_color_b: _Optional[float] = ..., clip_boxes: bool = ...) -> None: ...

class ScaleBoxesToPixelCoordinates(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class SubtractChannelMean(_message.Message):
    __slots__ = ["means"]
    MEANS_FIELD_NUMBER: _ClassVar[int]
    means: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, means: _Optional[_Iterable[float]] = ...) -> None: ...

class UserStep(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...
