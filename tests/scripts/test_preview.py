import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bakeline.data import drawing
from bakeline.data.layouts import tensor
from bakeline.scripts.main import main
from bakeline.tools.previews import pixels, sheet, tiles
from bakeline.tools.previews.legend import Legend
from tests.detection_records import detection_record, sequence_record, write_label_map
from tests.support import volume_record, write_records

PATHS = 'tf_record_input_reader { input_path: "a.record" } shuffle: false'
LABELLED = f'{PATHS} label_map_path: "labels.pbtxt"'
BOX = [0.25, 0.125, 0.75, 0.375]
GRAY = np.full((16, 16, 3), 100, np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_label_map(tmp_path / "labels.pbtxt", "cat", "dog")


@pytest.fixture
def tags(monkeypatch):
    """The words that are written on pictures."""
    written, tag = [], drawing.Panel.tag

    def noting(panel, point, text, color):
        written.append(text)
        tag(panel, point, text, color)

    monkeypatch.setattr(drawing.Panel, "tag", noting)
    return written


@pytest.fixture
def preview(monkeypatch):
    """Runs the command on one example, and returns the tiles of its sheet."""
    drawn, lay_out = [], sheet.lay_out
    monkeypatch.setattr(sheet, "lay_out", lambda rows: drawn.extend(rows) or lay_out(rows))

    def run(config, record, *flags):
        assert status(config, [record], "--num_examples=1", *flags) == 0
        with Image.open("preview.png") as picture:
            assert picture.format == "PNG"
        return drawn.pop()

    return run


def status(config, records, *flags):
    write_records("a.record", records)
    Path("a.config").write_text(config)
    return main(["preview", "--config=a.config", *flags])


def color(tile, y, x):
    """At a place given as fractions of the picture."""
    return tile.picture.getpixel((int(x * tile.picture.width), int(y * tile.picture.height)))


def ink(number):
    return pytest.approx(255 * drawing.label_colors(np.array([number]))[0], abs=1)


def unit_volume(skeletons):
    labels = np.zeros((8, 6, 3), np.int32)
    labels[1:7, 1:5, 2] = 1
    return volume_record(labels, skeletons)


def test_boxes_are_drawn_after_augmentation_on_the_unnormalised_image(preview, tags):
    config = f"""
        model {{ ssd {{
          num_classes: 2 feature_extractor {{ type: "ssd_resnet50_v1_fpn_keras" }}
          image_resizer {{ fixed_shape_resizer {{ height: 8 width: 8 }} }} }} }}
        train_config {{
          data_augmentation_options {{ random_horizontal_flip {{ probability: 1 }} }} }}
        train_input_reader {{ {LABELLED} }}"""
    (tile,) = preview(config, detection_record(GRAY, [BOX], text=["dog"]))
    assert (tile.title, tile.notes[1], tags) == ("a.record, record 0", "1 box(es)", ["dog"])
    assert color(tile, 0.5, 1 - BOX[1]) == ink(2)
    assert color(tile, 0.5, BOX[1]) == (100, 100, 100)


def test_a_sequence_shows_its_frames(preview):
    record = sequence_record([GRAY] * 3, [[BOX], [], []], [["cat"], [], []])
    drawn = preview(f"{LABELLED} input_type: TF_SEQUENCE_EXAMPLE", record, "--num_frames=2")
    assert [(tile.title[-7:], tile.notes[1]) for tile in drawn] == [
        ("frame 0", "1 box(es)"),
        ("frame 2", "0 box(es)"),
    ]


def test_a_volume_shows_its_fullest_slice_with_baked_vectors(preview, capsys):
    config = f"{PATHS} kernel_device: CPU step {{ bake_skeleton {{}} }}"
    image, labels, _, vectors = preview(config, unit_volume({1: [[3, 2, 2]]}))
    assert image.notes[1] == "slice z = 2"
    assert (color(labels, 0.5, 0.5), color(labels, 0, 0)) == (ink(1), (0, 0, 0))
    assert (np.asarray(vectors.picture) == 255).all(axis=2).any()  # arrows

    capsys.readouterr()
    assert status(config, [unit_volume({2: [[3, 2, 2]]})], "--output=b.png") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("bakeline preview: a.record, record 0, step bake_skeleton: There is no")


def test_masks_and_keypoints_land_on_their_pixels():
    mask = np.zeros((1, 16, 16), np.float32)
    mask[0, 8:, :4] = 1
    example = {
        "image": GRAY,
        "groundtruth_boxes": np.float32([[np.nan, 0, 1e30, 1]]),
        "groundtruth_instance_masks": mask,
        "groundtruth_keypoints": np.float32([[[0.25, 0.75], [np.nan, np.nan]]]),
    }
    (tile,) = tiles.of_example(example, Legend())
    assert tile.notes[1].endswith("1 of them outside the image or NaN, 1 mask(s), 1 keypoint(s)")
    assert color(tile, 0.25, 0.75) == ink(1)
    assert color(tile, 0.9, 0.1) != color(tile, 0.1, 0.9) == (100, 100, 100)


def test_a_label_map_is_numbered_and_its_ignored_pixels_counted(tags):
    labels = np.repeat(np.uint8([0, 7, 7, 255]), 64).reshape(16, 16, 1)
    _, tile = tiles.of_example({"image": GRAY, "labels_class": labels}, Legend())
    assert (tags, tile.notes[1]) == (["7", "0"], "25% ignored (255, hatched)")


def test_a_matte_is_not_stretched():
    alpha = np.full((16, 16, 1), 0.2, np.float32)
    _, tile = tiles.of_example({"image": GRAY, "alpha": alpha}, Legend())
    assert (tile.title, color(tile, 0.5, 0.5)) == ("alpha", (51, 51, 51))


def test_a_complex_image_shows_magnitude_phase_and_nan():
    image = np.full((8, 8), 1j, np.complex64)
    image[:4] = np.nan
    magnitude, phase = tiles.of_example({"image": image}, Legend())
    assert magnitude.notes[0].endswith("32 NaN or infinite") and phase.notes == ["phase"]
    assert color(magnitude, 0.1, 0.5) == tuple(255 * np.array(pixels.NOT_FINITE))


def test_a_class_label_is_quoted_with_its_name():
    (tile,) = tiles.of_example({"image": GRAY[:1], "label": np.array(2)}, Legend({2: "dog"}))
    assert tile.notes[1] == "label: 2 (dog)"


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([detection_record(), detection_record(b"")], "The image is empty"),
        ([tensor.encode({"image": GRAY}), b"\xff\xfe no example"], ""),
    ],
    ids=["no image", "no example"],
)
def test_a_bad_record_gives_one_plain_line_and_no_file(capsys, records, cause):
    assert status(PATHS, records) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"bakeline preview: a.record, record 1: {cause}")
    assert sorted(os.listdir()) == ["a.config", "a.record", "labels.pbtxt"]


@pytest.mark.parametrize(
    ("flag", "expected", "message"),
    [
        ("--output=a.jpg", 2, "must end in .png"),
        ("--num_examples=101", 2, "num_examples"),
        ("--reader=train", 1, 'no reader "train"'),
        ("--output=mine.png", 1, "--overwrite"),
    ],
)
def test_mistakes(capsys, flag, expected, message):
    Path("mine.png").write_text("mine")
    assert status(PATHS, [detection_record()], flag) == expected
    assert message in capsys.readouterr().err
    assert Path("mine.png").read_text() == "mine"


def test_records_are_distinct_unless_steps_draw_anew(preview, monkeypatch):
    drawn = []
    monkeypatch.setattr(sheet, "lay_out", lambda rows: drawn.append(rows) or Image.new("L", (1, 1)))
    for steps in ("", "step { random_horizontal_flip {} }"):
        config = f'tf_record_input_reader {{ input_path: "a.record" }} engine: BATCH {steps}'
        assert status(config, [detection_record()] * 5, "--overwrite") == 0
    plain, random = ([row[0].title for row in rows] for rows in drawn)
    assert len(plain) == len(set(plain)) == len(set(random[:5])) == 5 and len(random) == 8


@pytest.mark.parametrize(
    "text", ["include_true_image_shape: true", "engine: BATCH", "output { form: TORCHVISION }"]
)
def test_a_batch_is_drawn_with_its_padding(preview, tags, text):
    rows = []
    records = [
        detection_record(image, [BOX], text=["dog"]) for image in (GRAY, np.tile(GRAY, (1, 2, 1)))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sheet, "lay_out", lambda drawn: rows.extend(drawn) or Image.new("L", (1, 1)))
        assert status(f"{LABELLED} {text}", records, "--batch_size=2") == 0
    (small,), _ = rows
    assert tags == ["dog", "dog"] and small.notes[1] == "1 box(es); padded from [16, 16]"
    assert color(small, 0.5, BOX[3] / 2) == ink(2)
    assert (color(small, 0.9, 0.4), color(small, 0.9, 0.9)) == ((100, 100, 100), (0, 0, 0))
