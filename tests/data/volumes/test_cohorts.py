import collections
import gc
import itertools
import json
import os
import shutil
import weakref
from pathlib import Path

import h5py
import numpy as np
import pytest

from bakeline.data.volumes import class_samples, nifti_files, scratch
from bakeline.errors import ConfigError, DataError, NoFilesError
from tests.data.volumes.scenes import crop, examples, first, loader, nifti, numbered, step, window
from tests.support import KERNEL_DEVICES

SHAPE, CODES = (9, 8, 7), ["RAS", "LPS", "SAR", "PIL"]
IMAGE, LABELS = numbered(SHAPE).astype(np.int16), (numbered(SHAPE) % 3).astype(np.uint8)
COHORT = """volume { channel: ["images/{case}_0000.nii.gz", "images/{case}_0001.nii.gz"]
  labels: "labels/{case}.nii.gz" } """
ALL = COHORT + f"grid {{ shape: {list(SHAPE)} }}"
on_linux = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's /proc")


def write_cases(numbers, suffix=".nii.gz"):
    for n in numbers:
        arrays = {
            f"images/c_{n}_0000": IMAGE + n,
            f"images/c_{n}_0001": -IMAGE,
            f"labels/c_{n}": LABELS,
        }
        for name, array in arrays.items():
            nifti(Path(name + suffix), array, np.diag([1, 2, 3, 1]), CODES[n % 4])


def cases(volumes):
    return [case.decode() for batch in loader(volumes) for case in batch["case"]]


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cases(range(4))


@pytest.fixture
def unpacked(monkeypatch):
    counts, gunzipped = collections.Counter(), nifti_files._gunzipped
    monkeypatch.setattr(
        nifti_files, "_gunzipped", lambda p, n: counts.update([p]) or gunzipped(p, n)
    )
    return counts


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize(
    ("suffix", "cache"), [(".nii.gz", ""), (".nii.gz", "cache_gib: 1"), (".nii", "")]
)
def test_cases_come_paired_and_in_one_orientation(device, suffix, cache):
    write_cases(range(4), suffix)
    steps = cache + crop([4, 5, 3]) + step("one_hot_labels", "num_classes: 3")
    found = examples(COHORT.replace(".nii.gz", suffix), steps, 24, device)
    for example in found:
        image = np.stack([IMAGE + int(example["case"][2:]), -IMAGE], -1)
        np.testing.assert_array_equal(example["image"], window(image, example))
        np.testing.assert_array_equal(example["one_hot_labels"], np.eye(3)[window(LABELS, example)])
        assert example["voxel_size"].tolist() == [1000, 2000, 3000] and example["valid_mask"].all()
    assert len({example["case"] for example in found}) == 4


@pytest.mark.parametrize("gone", ["images/c_2_0000", "images/c_2_0001", "labels/c_2"])
def test_a_case_that_lacks_a_partner_is_an_error_unless_it_is_not_listed(gone):
    os.remove(f"{gone}.nii.gz")
    with pytest.raises(NoFilesError, match=f'"c_2" lacks {gone}'):
        loader(ALL)
    assert cases(ALL + 'cases: ["c_3", "c_0"]') == ["c_0", "c_3"]


@pytest.mark.parametrize(
    ("volumes", "message"),
    [
        (ALL + 'cases: ["c_0", "C_1"]', 'Did you mean "c_1"'),
        (ALL + "fold { index: 5 }", "index is 5"),
        (ALL + 'cases: "c_0" fold { count: 999 held_out: true }', "leaves none"),
        (ALL + "unpack_gib: 1e-9", "more than unpack_gib"),
        (ALL.replace("labels/", "label/"), r"Nothing matches label/\{case\}"),
        (ALL.replace("labels:", 'image: "a.npy" labels:'), "either an image or channels"),
        ('volume { image: "labels/c_0.nii.gz" } fold {}', r"need a volume with \{case\}"),
    ],
)
def test_mistakes_are_named(volumes, message):
    with pytest.raises(ConfigError, match=message):
        loader(volumes)


def test_a_case_may_name_a_folder_a_dataset_or_part_of_a_longer_name():
    with h5py.File("all.h5", "w") as file:
        for case in ("a", "b [1]"):
            os.makedirs(f"each/{case}")
            for name in (f"each/{case}/{case}", case, f"{case}_seg", f"._{case}"):
                np.save(name, LABELS)
            file[f"{case}/raw"] = LABELS
    Path("each/notes.txt").touch()
    for image in ("./{case}.npy", "each/{case}/{case}.npy", "all.h5:{case}/raw"):
        volume = f'volume {{ image: "{image}" labels: "{{case}}_seg.npy" }}'
        assert cases(volume + "grid { shape: [9, 9, 9] }") == ["a", "b [1]"]


def test_folds_divide_the_cases_and_stay_as_more_arrive():
    def fold(index, held_out=True):
        return cases(ALL + f"fold {{ count: 2 index: {index} held_out: {held_out} }}")

    write_cases(range(4, 8))
    before = fold(0)
    assert sorted(before + fold(1)) == cases(ALL) and fold(1, False) == before
    write_cases(range(8, 12))
    assert [case for case in fold(0) if int(case[2:]) < 8] == before


def test_dtypes_that_differ_need_as_float_between_cases_but_not_between_channels():
    nifti(Path("images/c_0_0001.nii.gz"), IMAGE / 2, np.diag([1, 2, 3, 1]))
    with pytest.raises(DataError, match="as_float: true"):
        loader(ALL)
    for more in ('cases: "c_0"', "as_float: true"):
        image = first(ALL + more)["image"]
        assert image.dtype == np.float32
        np.testing.assert_array_equal(image, np.stack([IMAGE, IMAGE / 2], -1))


@on_linux
def test_many_cases_are_unpacked_when_drawn_and_once_and_keep_no_files_open(unpacked):
    for n, name in itertools.product(
        range(4, 100), ("images/c_%d_0000", "images/c_%d_0001", "labels/c_%d")
    ):
        shutil.copy(f"{name % 0}.nii.gz", f"{name % n}.nii.gz")
    steps = crop([2, 2, 2], "class_probability: 0.5") + step(
        "normalize_volume", "whole_volume: true"
    )
    before = len(os.listdir("/proc/self/fd"))
    data = loader(COHORT + "crops_per_epoch: 400", "num_epochs: 1" + steps, 50)
    assert len(unpacked) == 3
    assert len({case for _ in range(2) for batch in data for case in batch["case"]}) > 90
    assert set(unpacked.values()) == {1} and len(os.listdir("/proc/self/fd")) < before + 5


def test_the_disk_limit_holds_and_changes_no_value(unpacked, monkeypatch, caplog):
    def images(limit):
        data = loader(COHORT + limit, "num_threads: 1" + crop([2, 2, 2]), 16)
        return data, [batch["image"].copy() for batch in itertools.islice(data, 2)]

    (_, wanted), mapped, held = images(""), scratch._mapped, []
    monkeypatch.setattr(
        scratch, "_mapped", lambda *a: (m := mapped(*a), held.append(weakref.ref(m)))[0]
    )
    limit = 2.5 * (2 * IMAGE.nbytes + LABELS.nbytes)
    data, found = images(f"unpack_gib: {limit / 2**30}")
    np.testing.assert_array_equal(found, wanted)
    gc.collect()
    assert (
        0 < sum(len(each()) for each in held if each()) <= limit
        and "Raise unpack_gib" in caplog.text
    )
    del data
    gc.collect()
    assert not any(each() for each in held)


def test_class_samples_are_even_across_blocks(monkeypatch):
    labels = np.ones((300, 40, 20), np.uint8)
    labels[5, 6, 7] = 9
    samples = class_samples.sample(labels, (slice(0, 300), slice(0, 40), slice(4, 20)))
    assert samples[9].tolist() == [[5, 6, 7]]
    np.testing.assert_allclose(samples[1].mean(axis=0), [149.5, 19.5, 11.5], rtol=0.03)


CENTRED = crop([3, 3, 3], "class_probability: 1")


def _rename():
    for path in list(Path().glob("*/c_3*")):
        path.rename(str(path).replace("c_3", "c_9"))


@pytest.mark.parametrize(
    ("change", "volumes", "steps"),
    [
        (_rename, COHORT, CENTRED),
        (
            lambda: nifti(Path("labels/c_0.nii.gz"), 2 - LABELS, np.diag([1, 2, 3, 1])),
            COHORT,
            CENTRED,
        ),
        (None, COHORT, crop([3, 3, 3], "class_probability: 0.5")),
        (None, COHORT, step("random_flip_volume") + CENTRED),
        (None, COHORT, step("resample_volume", "voxel_size: [900, 2000, 3000]") + CENTRED),
        (None, COHORT.replace("labels:", "voxel_size: [1, 1, 1] labels:"), CENTRED),
    ],
)
def test_a_state_is_refused_once_other_crops_would_come(change, volumes, steps):
    def text(volumes):
        return volumes + "crops_per_epoch: 9"

    iterator = iter(loader(text(COHORT), CENTRED))
    next(iterator)
    state, wanted = json.loads(json.dumps(iterator.state_dict())), next(iterator)["crop_begin"]
    iterator.close()
    shutil.copytree(
        ".", moved := os.path.abspath("../" + Path.cwd().name + "-moved"), copy_function=shutil.copy
    )
    os.chdir(moved)
    resumed = loader(text(COHORT), CENTRED + step("random_flip_volume"), state=state)
    np.testing.assert_array_equal(next(iter(resumed))["crop_begin"], wanted)
    if change:
        change()
    with pytest.raises(ConfigError, match="The state does not fit"):
        loader(text(volumes), steps, state=state)
