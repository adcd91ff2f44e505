"""What each step says about itself is what the engines find."""

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders.planning import build_plan, segmentation_plan, step_builder
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.step import FilterStep, specs_after
from bakeline.data.engine.loader import Loader
from bakeline.data.layouts import tensor
from bakeline.data.steps.image.matting import MattingStep
from bakeline.data.steps.image_step import ImageStep, MixingStep
from bakeline.data.steps.volume.targets import Target
from bakeline.data.steps.volume.volume_pass import VolumeStep
from bakeline.data.tf import fallback
from bakeline.data.tf import specs as tensor_specs
from bakeline.data.tf.bridge.kernel_group import KernelGroup
from bakeline.data.tf.steps import forms
from tests import painted
from tests.builders.segmentation import scenes as segmentation
from tests.data.steps.image import scenes
from tests.data.steps.samples import text_of
from tests.detection_records import pixels
from tests.support import reader, volume_record, write_records

ONCE = "seed: 1 num_epochs: 1 engine: BATCH kernel_device: CPU "


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    def painting(number):
        scores = np.ones(3 * len(painted.scene(number)[3]))
        return painted.record(number, **{"o/class/multiclass_scores": scores})

    def volume(size):
        return volume_record(np.ones(size, np.uint16), {1: [[0, 1, 0]]}, voxel_size=(1, 1, 3))

    folder = tmp_path_factory.mktemp("records")
    records = {
        "boxes": map(painting, range(5)),
        "subjects": [tensor.encode({"image": pixels(), "alpha": pixels(channels=1)})],
        "volumes": map(volume, [(6, 6, 3), (7, 7, 2)]),
    }
    paths = {name: write_records(folder / name, each) for name, each in records.items()}
    return paths | {"labels": segmentation.write_block(folder / "labels", 3)}


def plan_of(name, is_segmentation, is_sized, paths):
    """If is_sized, the step meets a size that is known."""
    if is_segmentation:
        block = segmentation.block(paths["labels"], "height: 6 width: 8" * is_sized)
        config = segmentation.reader(f"{block} seed: 1 engine: BATCH kernel_device: CPU")
        text = f"{name} {{}}" if name in step_builder.STEPS else text_of(name)
        return segmentation_plan.to_plan(config, 1, steps=segmentation.steps(text))
    kind, path, text = step_builder.STEPS[name], paths["boxes"], ONCE
    first = "resize_image { new_height: 30 new_width: 36 }"
    if issubclass(kind, VolumeStep | Target):
        path, first = paths["volumes"], "random_crop_volume { shape: [6, 6, 3] }"
    elif issubclass(kind, MattingStep):
        path = paths["subjects"]
    elif name == "random_cutmix":
        path = paths["labels"]
    else:
        text += f"{painted.ANNOTATED} load_multiclass_scores: {not issubclass(kind, MixingStep)} "
    text += f"step {{ {first} }} " * is_sized + f"step {{ {text_of(name)} }}"
    return build_plan.to_plan(reader(path, text=text))


def traced(plan):
    """The specs that TensorFlow infers for the results of the plan's graph forms."""
    found = {}

    def run(example, record):
        for draw_id, step in plan.numbered:
            if isinstance(step, KernelStep):
                group = KernelGroup([(draw_id, step)], plan.kernel_device, plan.new_log())
                example = group(example, tf.stack([record] * 4))
            elif not isinstance(step, FilterStep):
                example = forms.apply(step, example, scenes.context(record))
        found.update(tensor_specs.of_tensors(example))

    given = tensor_specs.to_tf(plan.source.specs()), tf.TensorSpec([], tf.int64)
    tf.function(run, autograph=False).get_concrete_function(*given)
    return found


@pytest.mark.parametrize(
    ("name", "is_segmentation"),
    [
        *((name, False) for name in step_builder.STEPS),
        *((name, True) for name in step_builder.SEGMENTATION_STEPS),
    ],
)
@pytest.mark.parametrize("is_sized", [False, True])
def test_a_steps_specs_are_those_of_its_results(paths, name, is_segmentation, is_sized):
    plan = plan_of(name, is_segmentation, is_sized, paths)
    specs = specs_after(plan.steps, plan.source.specs())
    examples = list(Loader(plan, lambda: fallback))
    assert examples
    for example in examples:
        assert example.keys() == specs.keys()
        for key, value in example.items():
            assert specs[key].fits(value.shape) and specs[key].dtype == value.dtype, key
    if all(step.on_graph for step in plan.steps):
        assert traced(plan) == specs


def subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *subclasses(child))}


def test_an_image_step_has_a_graph_form_if_and_only_if_it_says_so():
    """The graph engine runs the other kinds of step by their own methods."""
    registered = tuple(forms.GRAPH_FORMS.keys() - {ImageStep})
    kinds = {kind for kind in subclasses(ImageStep) if not kind.__subclasses__()}
    assert kinds >= {kind for kind in step_builder.STEPS.values() if issubclass(kind, ImageStep)}
    wrong = [kind for kind in kinds if kind.on_graph != issubclass(kind, registered)]
    assert not wrong
