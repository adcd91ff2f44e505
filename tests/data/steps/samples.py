"""A setting for each step that has none by default, or would seldom act on a small example."""

_SIZE, _SWAP = "height: 20 width: 24", "keypoint_flip_permutation: [1, 0]"
_SETTINGS = {
    "adjust_gamma": "gamma: 1.4 gain: 1.1",
    "aspect_ratio_image_resize": "min_dimension: 9 max_dimension: 16 pad_to_max_dimension: true",
    "center_crop": _SIZE,
    "composite_background": "color: [1, 2, 3] return_background: true",
    "convert_class_logits_to_softmax": "temperature: 2",
    "drop_label_probabilistically": "label: 1 drop_probability: 0.5",
    "filter_by_entropy": "minimum: 0",
    "letterbox": _SIZE,
    "normalize_image": "original_maxval: 255",
    "one_of": "probability: 0.7 step { random_crop_image {} } step { random_adjust_hue {} }",
    "one_hot_labels": "num_classes: 4",
    "random_absolute_pad_image": "max_height_padding: 9 max_width_padding: 5",
    "random_black_patches": "size_to_image_ratio: 0.3",
    "random_crop_volume": "shape: [4, 5, 2]",
    "random_downscale_to_target_pixels": "min_target_pixels: 200 max_target_pixels: 400",
    "random_horizontal_flip": _SWAP,
    "random_image_crop": "crop_height: 4 crop_width: 5",
    "random_mosaic": _SIZE,
    "random_resize_method": "target_height: 20 target_width: 24",
    "random_resized_crop": _SIZE,
    "random_rgb_to_gray": "probability: 0.5",
    "random_rotation90": "keypoint_rot_permutation: [1, 0]",
    "random_scale_crop_and_pad_to_square": "output_size: 32",
    "random_self_concat_image": "concat_vertical_probability: 0.5",
    "random_vertical_flip": _SWAP,
    "remap_classes": "rule { original_labels: 1 } rule { original_labels: 2 new_label: 1 }",
    "remap_labels": "original_labels: [1, 3] new_label: 9",
    "resample_volume": "voxel_size: [2, 1, 1]",
    "resize_image": "new_height: 20 new_width: 24",
    "resize_shortest_edge": "sizes: [16, 20]",
    "set_fixed_image_size": "fixed_height: 6 fixed_width: 8",
    "subtract_channel_mean": "means: [10, 20, 30]",
}


def text_of(name):
    return f"{name} {{ {_SETTINGS.get(name, '')} }}"
