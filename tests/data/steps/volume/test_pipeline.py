"""Volume steps from a config to a dataset."""

import numpy as np
import pytest

from bakeline.builders import config_util, dataset_builder
from bakeline.errors import ConfigError
from benchmarks import chain, workloads
from tests import oracle
from tests.support import KERNEL_DEVICES, ROOT, reader, volume_record, write_records

LABELS, SKELETONS = workloads.tubes((48, 40, 10), 5, 20, 60, 6.0)
IMAGE = np.random.default_rng(0).integers(0, 2**16, (*LABELS.shape, 2), np.uint16)
CROP = "step { random_crop_volume { shape: [32, 28, 6] instance_probability: 0.5 } }"
CHAIN = f"""{CROP}
    step {{ random_affine_volume {{}} }}
    step {{ random_elastic_volume {{ spacing: [16, 16, 4] max_displacement: [2, 2, 0.5] }} }}
    step {{ random_flip_volume {{}} }}
    step {{ random_contrast_volume {{}} }}
    step {{ random_noise_volume {{}} }}
    step {{ bake_skeleton {{ anisotropy: [1, 1, 3] smoothing: NONE }} }}
    step {{ skeleton_to_mask {{ radius: 2 flank_radius: 1 keep_apart: false }} }}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    record = volume_record(LABELS, SKELETONS, image=IMAGE)
    return write_records(tmp_path_factory.mktemp("volumes") / "a.tfrecord", [record])


@pytest.fixture(params=KERNEL_DEVICES)
def device(request):
    return request.param


def build(path, text, device="CPU", **options):
    config = reader(path, text=f"seed: 1 num_epochs: 6 kernel_device: {device} {text}")
    return dataset_builder.build(config, **options)


def test_the_chain_matches_the_oracle_and_follows_its_seed(path, device, engine):
    first, again, other = (
        list(build(path, f"{CHAIN} seed: {seed} {engine}", device).as_numpy_iterator())
        for seed in (1, 1, 2)
    )
    np.testing.assert_equal(first, again)
    assert len({example["image"].tobytes() for example in first + other}) == 12
    for example in first:
        labels, skeletons = example["instance_labels"], chain.skeletons_of(example)
        baked = np.moveaxis(example["baked_skeleton"], -1, 0)
        assert labels.any() and labels.dtype == LABELS.dtype
        assert oracle.count_wrong_voxels(baked, labels, skeletons, (1, 1, 3)) == 0
        mask = oracle.skeleton_to_mask(skeletons, labels.shape, 2, 1)
        np.testing.assert_array_equal(example["skeleton_mask"][..., 0], mask)


def test_crops_and_flips_keep_the_dtype_and_give_static_shapes(path, device, engine):
    dataset = build(path, engine + CROP + "step { random_flip_volume {} }", device)
    assert dataset.element_spec["image"].shape == [32, 28, 6, 2]
    assert dataset.element_spec["instance_labels"].shape == [32, 28, 6]
    assert next(dataset.as_numpy_iterator())["image"].dtype == np.uint16


def test_the_example_config_runs(path, device):
    config = config_util.read_input_reader(ROOT / "examples/skoots.config")
    config.tf_record_input_reader.input_path[:] = [str(path)]
    config.MergeFrom(reader(text=f"kernel_device: {device}"))
    config.num_epochs = 1
    program = dataset_builder.build_on_device(config, 1).batches.program
    assert len(program.last.parts) == 3  # one pass, the bake and the mask
    assert not any(stage.fallbacks for stage in program.stages)
    (batch,) = dataset_builder.build(config, batch_size=1).as_numpy_iterator()
    assert batch["baked_skeleton"].shape == (1, 300, 300, 20, 3)
    assert 0.75 <= batch["image"][..., 1].std() <= np.hypot(1.5, 0.2)  # by contrast and noise


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("random_crop_volume {}", r"random_crop_volume: shape is \[\]"),
        ("random_crop_volume { shape: [4, 0, 4] }", r"shape is \[4, 0, 4\]"),
        ("random_flip_volume { axes: [X, X] }", r"axes is \['X', 'X'\]"),
        ("random_affine_volume { min_scale: 2 }", "min_scale is 2"),
        ("random_affine_volume { max_shear: 90 }", "max_shear is 90"),
        ("random_elastic_volume { spacing: [8, 8] }", r"spacing is \[8, 8\]"),
        ("random_elastic_volume { max_displacement: [20, 20, 0] }", r"is \[20, 20, 0\].*fold"),
        ("random_brightness_volume { max_delta: nan }", "max_delta is nan"),
        ("random_contrast_volume { probability: 2 }", "probability is 2"),
        ("random_noise_volume { min_stddev: 1 }", "min_stddev is 1"),
        ("normalize_volume { mean: 1 }", r"stddev is \[\]"),
        ("normalize_volume { mean: 1 stddev: 0 }", r"stddev is \[0\]"),
        ("normalize_volume { mean: [0, 1, 1] stddev: 1 }", r"mean is \[0, 1, 1\]"),
        ("bake_skeleton {} } step { random_flip_volume {}", "before bake_skeleton"),
    ],
)
def test_wrong_settings_fail_while_building(path, step, error):
    with pytest.raises(ConfigError, match=error):
        build(path, f"step {{ {step} }}")
