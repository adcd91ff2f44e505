import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from bakeline.data import hdf5, writing
from bakeline.data.layouts import tensor
from bakeline.errors import ConfigError
from bakeline.scripts import main
from tests.builders.detection.test_dataset_builder import record
from tests.builders.segmentation import scenes
from tests.support import reader, write_numbered, write_records


def export(config, text, output, *flags):
    config.write_text(text)
    return main.main(["export", f"--config={config}", f"--output={output}", *flags])


def test_an_endless_reader_is_exported_for_one_whole_epoch(tmp_path):
    config = reader(write_numbered(tmp_path, [5]), text="shuffle: false step { bake_skeleton {} }")
    assert export(tmp_path / "c", str(config), tmp_path / "a.npz", "--batch_size=2") == 0
    with np.load(tmp_path / "a.npz") as file:
        assert file["name"].astype(int).tolist() == [0, 1, 2, 3, 4]
        np.testing.assert_array_equal(file["baked_skeleton"], np.tile([0, 1, 0], (5, 2, 2, 1, 1)))
    assert export(tmp_path / "c", str(config), tmp_path / "a.npz") == 1  # it exists


def test_a_pipelines_features_and_labels_are_exported(tmp_path):
    config = reader(write_records(tmp_path / "r", map(record, [1, 3])), text="shuffle: false")
    text = f"""
        model {{ ssd {{
            num_classes: 3
            feature_extractor {{ type: "ssd_mobilenet_v2" }}
            image_resizer {{ fixed_shape_resizer {{ height: 2 width: 2 }} }}
        }} }}
        eval_input_reader {{ {config} }}"""
    flags = ["--reader=eval", "--num_batches=3", "--keys=image,num_groundtruth_boxes"]
    assert export(tmp_path / "c", text, tmp_path / "a.h5", *flags) == 0
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["num_groundtruth_boxes"][:].tolist() == [1, 3, 1]
        np.testing.assert_allclose(file["image"], np.full((3, 2, 2, 3), 18 / 255 - 1), atol=1e-6)


def test_a_person_dataset_is_exported(tmp_path):
    (tmp_path / "bounding_box_train").mkdir()
    for pid in (4, 9):
        Image.new("RGB", (2, 3)).save(tmp_path / f"bounding_box_train/{pid:04}_c1s1_000001_00.jpg")
    text = json.dumps({"name": "market1501", "data_dir": str(tmp_path)})
    assert export(tmp_path / "c.json", text, tmp_path / "a.npz") == 0
    with np.load(tmp_path / "a.npz") as file:
        assert (file["original_pid"].tolist(), file["img"].shape) == ([4, 9], (2, 3, 3, 2))

    loaders = json.dumps([{"dataset": {**json.loads(text), "limit": n}} for n in (2, 1)])
    assert export(tmp_path / "c.json", loaders, tmp_path / "b.npz") == 1
    assert export(tmp_path / "c.json", loaders, tmp_path / "b.npz", "--reader=1") == 0
    with np.load(tmp_path / "b.npz") as file:
        assert file["original_pid"].tolist() == [4]


@pytest.mark.parametrize(
    ("text", "key", "fill"),
    [("", "labels_class", 255), ("ignore_label: 99 key_names: INPUT_IMAGE", "label_mask", 99)],
)
def test_label_maps_of_several_sizes_are_padded_with_the_ignore_label(tmp_path, text, key, fill):
    stored = [scenes.embedded("a", *scenes.scene(height, 2)) for height in (1, 2)]
    block = scenes.block(write_records(tmp_path / "r", stored))
    assert export(tmp_path / "c", f"{block} shuffle: false {text}", tmp_path / "a.npz") == 0
    with np.load(tmp_path / "a.npz") as file:
        assert file[key][0, 1].tolist() == [[fill], [fill]]


def test_a_url_is_refused_as_any_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config = str(reader(write_numbered(tmp_path, [1])))
    assert export(tmp_path / "c", config, "ram://x/a.npz") == 1
    assert main.main(["preview", "--config=c", "--output=ram://x/a.png"]) == 1
    assert main.main(["demo", "--output_dir=ram://x"]) == 1
    assert capsys.readouterr().err.count("is a URL") == 3
    with pytest.raises(ConfigError, match=r"ram://x/a\.h5 is a URL"):
        hdf5.write_to_h5([{"x": [1]}], dict, "ram://x/a.h5")
    for path in ("ram://x/a", Path("ram://x/a")):
        with pytest.raises(ConfigError, match="is a URL"):
            writing.write_records([b""], [path], count=1)
    assert not (tmp_path / "ram:").exists()


def test_each_examples_own_shape_is_kept_at_any_batch_size(tmp_path, engine):
    stored = [tensor.encode({"x": np.zeros(size)}) for size in (3, 5, 1, 2, 4)]
    text = str(reader(write_records(tmp_path / "r", stored), text=f"shuffle: false {engine}"))
    flags = ["--batch_size=2", "--num_batches=2"]
    assert export(tmp_path / "c", text, tmp_path / "a.npz", *flags) == 0
    with np.load(tmp_path / "a.npz") as file:
        assert (file["x"].shape, file["x.shape"].tolist()) == ((4, 5), [[3], [5], [1], [2]])


def test_dense_classes_are_not_padded_with_a_class(tmp_path):
    path = write_records(tmp_path / "r", map(record, [1, 2]))
    text = str(reader(path, text="shuffle: false output { dense_classes: true }"))
    assert export(tmp_path / "c", text, tmp_path / "a.npz") == 0
    with np.load(tmp_path / "a.npz") as file:
        assert (file["groundtruth_classes"] == -1).tolist() == [[False, True], [False, False]]


def test_the_input_is_not_replaced(tmp_path, capsys):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["raw"] = np.ones((2, 2, 2))
    text = f'volume_input_reader {{ volume {{ image: "{path}:raw" }} grid {{ shape: [2, 2, 2] }} }}'
    assert export(tmp_path / "c", text, path, "--overwrite") == 1
    assert "The config reads" in capsys.readouterr().err


def test_a_json_key_that_comes_twice_is_refused(tmp_path, capsys):
    text = '{"name": "lip", "transform": {"resize": {}, "fliplr": {}, "resize": {}}}'
    assert export(tmp_path / "c.json", text, tmp_path / "a.npz") == 1
    assert '"resize" twice' in capsys.readouterr().err


def test_a_user_step_is_refused_and_can_be_removed(tmp_path, capsys):
    config = reader(write_numbered(tmp_path, [5]), text='step { user_step { name: "mine" } }')
    assert export(tmp_path / "c", str(config), tmp_path / "a.npz") == 1
    assert 'has the user_step "mine"' in capsys.readouterr().err
    pipeline = f"""model {{ ssd {{ num_classes: 1 image_resizer {{ identity_resizer {{}} }}
        feature_extractor {{ type: "ssd_mobilenet_v2_keras" }} }} }}
        train_input_reader {{ shuffle: true }}
        train_config {{ data_augmentation_options {{ {config.step[0]} }} }}"""
    assert export(tmp_path / "d", pipeline, tmp_path / "a.npz") == 1
    assert 'has the user_step "mine"' in capsys.readouterr().err
    settings = "--set=step[mine]=", "--set=sample_1_of_n_examples=5"
    assert export(tmp_path / "c", str(config), tmp_path / "a.npz", *settings) == 0
    assert "Wrote 1 example " in capsys.readouterr().out
