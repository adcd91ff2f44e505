"""The plans of `bakeline.transform`: one for each kind of element that it is given."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

from bakeline.builders.config.text_proto import TextProto
from bakeline.builders.planning import (
    draw_ids,
    engine_options,
    image_options,
    output_plan,
    plan_checks,
    record_checks,
    step_builder,
    volume_plan,
)
from bakeline.data.core.plan import Batching, Engine, Plan
from bakeline.data.core.specs import Specs
from bakeline.data.core.step import Step, specs_after
from bakeline.data.core.warning_log import OnBadAnnotation
from bakeline.data.engine.given import GivenSource
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import true_shape
from bakeline.data.steps.image_step import ImageStep, MixingStep
from bakeline.data.steps.user_step import UserStep
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.preprocessor_pb2 import PreprocessingStep

_FIELDS = (
    *("step", "output", "kernel_device", "kernel_gpu_index", "strict", "on_bad_annotation"),
    *("dct_method", "max_image_pixels", "max_record_bytes", "apply_exif_orientation"),
)

# What other libraries call the annotations that steps must keep up with.
_BOXES = ("box", "boxes", "bbox", "bboxes", "bounding_boxes", "gt_boxes")
_KEYPOINTS = ("keypoints", "landmarks")
_CLASSES = ("label", "labels", "classes", "class_ids", "class_labels", "category", "category_id")


class Plans:
    def __init__(self, config: Any, user_steps: step_builder.UserSteps, padding_class: int) -> None:
        own = [config] if isinstance(config, UserStep) else []
        reader = InputReader() if own else _reader(config)
        step_builder.require_places(user_steps, reader.step)
        settings = image_options.step_settings(reader)
        steps = own or step_builder.build_all(reader.step, settings, user_steps)
        self.steps: tuple[Step, ...] = volume_plan.without_a_volume_reader(tuple(steps))
        if not steps:
            raise ConfigError(
                "The transform has no step. Give one, as in step { bake_skeleton {} }."
            )
        for step in steps:
            if isinstance(step, MixingStep):
                raise ConfigError(
                    f"{step.name} needs other examples, which a transform does not have. Write it "
                    "in a reader."
                )
        policy = reader.BadAnnotationPolicy.Name(reader.on_bad_annotation)
        if policy == "DROP":
            raise ConfigError("A transform mends no annotations. Give on_bad_annotation: KEEP.")
        self._plan = Plan(
            GivenSource({}, for_images=False),
            batching=Batching(1, drop_remainder=False, padding_class=padding_class),
            form=output_plan.only_names(reader, "a transform"),
            strict=reader.strict,
            on_bad_annotation=OnBadAnnotation[policy],
            kernel_device=(own and own[0].device) or engine_options.kernel_device(reader),
            engine=Engine.BATCH,
        )

    def for_specs(self, specs: Specs, is_batch: bool) -> Plan:
        """specs are those of one example."""
        images = [step for step in self.steps if isinstance(step, ImageStep)]
        if images and F.image in specs and specs[F.image].rank is None:
            raise ConfigError("The image's rank is unknown. Give it a shape, with tf.ensure_shape.")
        source = GivenSource(specs, for_images=bool(images))
        steps = record_checks.with_crops_that_act(self.steps, source)
        steps = volume_plan.with_scaled_windows(steps, source.specs())
        after = specs_after(steps, source.specs())
        resizes = any(step.changes_size for step in images)
        if resizes and (F.true_image_shape in after or (is_batch and true_shape.is_needed(after))):
            steps = (*steps, true_shape.AddTrueImageShape())
        plan = draw_ids.with_steps(dataclasses.replace(self._plan, source=source), steps)
        return plan_checks.checked(plan, _left_behind(specs, images))


def _left_behind(specs: Specs, steps: Sequence[ImageStep]) -> Iterator[str]:
    """Finds annotations under names that are not ours, which would pass through unchanged."""
    moving = next((step for step in steps if step.moves_pixels), None)
    dropping = next((step for step in steps if step.may_drop_boxes), None)
    boxes = specs.get(F.groundtruth_boxes)
    for key, spec in specs.items():
        if moving and key in _BOXES and spec.shape[-1:] == (4,):
            problem, ours = f"{moving.name} moves the image", F.groundtruth_boxes
            form = ", as [N, 4] fractions in the order top, left, bottom, right"
        elif moving and key in _KEYPOINTS and spec.shape[-1:] in ((2,), (3,)):
            problem, ours = f"{moving.name} moves the image", F.groundtruth_keypoints
            form = ", as [N, K, 2] fractions in the order y, x"
        elif dropping and boxes and key in _CLASSES and spec.rank and spec.fits(boxes.shape[:1]):
            problem, ours, form = f"{dropping.name} can drop boxes", F.groundtruth_classes, ""
        else:
            continue
        yield (
            f'{problem}, but not "{key}". Name it in keys=, with {{"{key}": "{ours}"}}{form}; or '
            f'with {{"{key}": None}}, if it is meant to stay.'
        )


def _reader(config: Any) -> InputReader:
    if isinstance(config, os.PathLike):
        config = TextProto.from_file(config).merge_into(InputReader())
    elif isinstance(config, str):
        if "{" not in config and os.path.isfile(config):
            raise ConfigError(f'A string is the config itself. For a file, give Path("{config}").')
        config = TextProto(config.removeprefix("\ufeff"), "the transform").merge_into(InputReader())
    elif not isinstance(config, InputReader):
        steps = list(config) if isinstance(config, Sequence) else [config]
        for step in steps:
            if not isinstance(step, PreprocessingStep):
                raise ConfigError(
                    "A transform takes text, an InputReader or its steps, not a "
                    f"{type(step).__name__}."
                )
        config = InputReader(step=steps)
    for field, _ in config.ListFields():
        if field.name not in _FIELDS:
            cure = "Use transform.seeded(n)." if field.name == "seed" else "Pass only reader.step."
            raise ConfigError(
                f"{field.name} is for a reader, and a transform reads nothing. {cure}"
            )
    return config
