"""A painted example whose annotations can be checked against its pixels, and ways to run steps."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from bakeline.builders.planning import step_builder
from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.kernel_step import KernelDevice
from bakeline.data.core.plan import Plan, RecordSource
from bakeline.data.core.specs import Spec
from bakeline.data.core.step import Numbered
from bakeline.data.core.warning_log import OnBadAnnotation, WarningLog
from bakeline.data.engine import image_run
from bakeline.data.engine.chunk import Chunk, Progress
from bakeline.data.engine.stage import Resources
from bakeline.data.tf.example import Context
from bakeline.data.tf.steps import forms
from bakeline.protos import preprocessor_pb2

HEIGHT, WIDTH = 48, 64
# Top, left, bottom and right in pixels. Object i is painted 255 in channel i, and has class i + 1.
OBJECTS = np.array([[4, 6, 22, 26], [26, 10, 44, 34], [10, 40, 38, 60]])

BOXES = "groundtruth_boxes"
CLASSES = "groundtruth_classes"
MASKS = "groundtruth_instance_masks"
KEYPOINTS = "groundtruth_keypoints"
VISIBLE = "groundtruth_keypoint_visibilities"
SCORES = "multiclass_scores"
MORE_CHANNELS = "image_additional_channels"  # which only graph forms take

GRAPH, BATCH = "graph", "batch"  # a step's two forms
on_both_forms = pytest.mark.parametrize("form", [GRAPH, BATCH])


def scene(dtype=np.uint8, form=GRAPH):
    masks = np.zeros([3, HEIGHT, WIDTH], dtype)
    for mask, (top, left, bottom, right) in zip(masks, OBJECTS, strict=True):
        mask[top:bottom, left:right] = 1
    boxes = (OBJECTS / [HEIGHT, WIDTH, HEIGHT, WIDTH]).astype(np.float32)
    centres = OBJECTS.reshape(3, 2, 2) + np.array([[5.5], [-5.5]])  # of pixels near two corners
    ids = np.arange(1, 4)
    image = masks.transpose(1, 2, 0) * 255
    return {
        "image": image,
        **({MORE_CHANNELS: image[..., :1].astype(np.uint8)} if form == GRAPH else {}),
        BOXES: boxes,
        CLASSES: ids,
        MASKS: masks,
        KEYPOINTS: np.float32(centres / [HEIGHT, WIDTH]),
        VISIBLE: np.ones([3, 2], bool),
        "groundtruth_keypoint_weights": np.ones([3, 2], np.float32),
        "groundtruth_keypoint_depths": np.float32(ids[:, None] * 10 + [0, 1]),
        "groundtruth_area": np.float32(ids),
        "groundtruth_track_ids": np.int32(ids),
        "groundtruth_is_crowd": np.zeros([0], bool),  # a list that the record lacks
        SCORES: np.float32(ids.repeat(2)),
        "num_groundtruth_boxes": np.int32(3),
        "unknown": np.int32([7, 8, 9]),
    }


def message(text):
    return text_format.Parse(text, preprocessor_pb2.PreprocessingStep())


def step(text):
    return step_builder.build(message(text))


def context(record=0):
    return Context(tf.stack([5, 0, 0, tf.cast(record, tf.int64)]), 0)


def on_each_form(names, cases):
    """Parametrizes by cases that are or start with a step's text, and by the forms that it has."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    params = [
        pytest.param(form, *row, id=f"{form}-{row[0].split()[0]}")
        for row in rows
        for form in (GRAPH, BATCH)
        if form == GRAPH or step(row[0]).has_batch_form({})
    ]
    return pytest.mark.parametrize(f"form, {names}", params)


def specs_of(example):
    """What a decoder would know of such examples: not their sizes, nor their numbers of boxes."""
    specs = {}
    for key, value in example.items():
        shape = list(np.shape(value))
        grid = keys.GRIDS.get(keys.KINDS.get(key))
        unknown = min(len(shape), grid.axis + 2 if grid else 1)
        specs[key] = Spec([None] * unknown + shape[unknown:], value.dtype)
    return specs


def on_batch(texts, examples):
    """Runs the batch forms of steps as one stage of the batch engine."""
    steps, specs = [Numbered(*each) for each in enumerate(map(step, texts))], specs_of(examples[0])
    assert image_run.leading(steps, specs, image_run.runs_on_batches) == steps
    policy, device = OnBadAnnotation.KEEP, KernelDevice("CPU")
    plan = Plan(RecordSource((), None), on_bad_annotation=policy, kernel_device=device)
    stage = image_run.stage(steps, specs, Resources(plan, None, WarningLog()))
    origins = np.array([[5, 0, 0, record] for record in range(len(examples))])
    columns = {key: Column([np.asarray(each[key]) for each in examples]) for key in specs}
    chunk = stage(Chunk(origins, [Progress()] * len(examples), columns))
    return list(map(chunk.example, range(len(examples))))


def once(text, example, form=GRAPH):
    """Runs a step without tracing it."""
    if form == BATCH:
        return on_batch([text], [example])[0]
    tensors = {key: tf.constant(value) for key, value in example.items()}
    result = forms.check_and_apply(step(text), tensors, context())
    return {key: value.numpy() for key, value in result.items()}


def dataset(function, example, count):
    """Runs a function, or a step's text, in a graph that knows only the example's specs."""
    if isinstance(function, str):
        function = functools.partial(forms.check_and_apply, step(function))

    @tf.autograph.experimental.do_not_convert
    def apply(record):
        tensors = {
            key: tf.compat.v1.placeholder_with_default(example[key], spec.shape)
            for key, spec in specs_of(example).items()
        }
        return function(tensors, context(record))

    return tf.data.Dataset.range(count).map(apply)


def draws(function, example, count, form=GRAPH):
    if form == BATCH:
        return on_batch([function], [example] * count)
    return list(dataset(function, example, count).as_numpy_iterator())
