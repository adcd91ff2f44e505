import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bakeline.data.layouts import segmentation, tensor
from bakeline.data.storage import framing
from bakeline.scripts.main import main
from tests.detection_records import (
    detection_record,
    pixels,
    png,
    sequence_record,
    write_label_map,
)
from tests.support import volume_record, write_records

BOX = [0.1, 0.2, 0.5, 0.6]
PATHS = 'tf_record_input_reader { input_path: "*.record" }'
LABELLED = f'{PATHS} label_map_path: "labels.pbtxt"'
# For tests in which the layout plays no part: its decoder is by far the quickest to trace.
TENSOR = tensor.encode({"x": np.arange(20)})
SMALL_SSD = """
    feature_extractor { type: "ssd_mobilenet_v2" }
    image_resizer { fixed_shape_resizer { height: 4 width: 4 } }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_label_map(tmp_path / "labels.pbtxt", "cat", "dog", "eel")


@pytest.fixture
def check(capsys):
    def run(config, records=None):
        if records:
            write_records("a.record", records)
        Path("a.config").write_text(config)
        status = main(["check", "--config=a.config", "--json"])
        report = json.loads(capsys.readouterr().out)
        assert status == (0 if report["ok"] else 1)
        return report

    return run


def found(report, words, severity):
    """The one finding whose message has these words."""
    findings = [f for part in [report, *report["readers"]] for f in part["findings"]]
    (finding,) = [f for f in findings if words in f["message"]]
    assert finding["severity"] == severity
    return finding


def numbers(finding):
    return [place["record"] for place in finding["places"]]


def boxed(*text, boxes=None, **rest):
    return detection_record(boxes=boxes or [BOX] * len(text), text=text, **rest)


def saved(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def test_clean_records_are_counted_and_nothing_is_written(check):
    records = [boxed("cat", "dog"), boxed("eel", "dog", image=pixels(4, 20)), boxed()]
    report = check(f"{LABELLED} shuffle_buffer_size: 10 on_bad_record: SKIP", records)
    assert (report["errors"], report["warnings"]) == (0, 0)
    (reader,) = report["readers"]
    counts = {row["name"]: row["count"] for row in reader["classes"]["counts"]}
    assert counts == {"cat": 1, "dog": 2, "eel": 1}
    assert (reader["sizes"]["min"], reader["sizes"]["max"]) == ([4, 8], [6, 20])
    assert [reader["objects"][key] for key in ("max", "empty", "limit")] == [2, 1, 100]
    assert reader["shuffle_buffer"] == {"records": 10, "bytes": 10 * sum(map(len, records)) // 3}
    assert reader["outputs"]["image"] == {"dtype": "uint8", "shape": [6, 20, 3]}
    assert {path.name for path in Path().iterdir()} == {"a.config", "a.record", "labels.pbtxt"}


def test_what_loses_nothing_is_a_warning(check):
    exif = Image.Exif()
    exif[0x0112] = 6
    records = [
        boxed("cat", image=saved(Image.new("RGB", (8, 6)), "JPEG", exif=exif)),
        boxed("cat", image=saved(Image.fromarray(np.ones((6, 8), np.uint16)), "PNG")),
        boxed("cat", extra={"image/height": 8, "image/width": 6}),
        boxed("dog", labels=[1]),
        boxed("dog", boxes=[[0, 0, 1.1, 1]]),
        detection_record(boxes=[BOX], labels=[9]),
        boxed(*["cat"] * 101),
    ]
    report = check(f"{LABELLED} shuffle_buffer_size: 100000000", records)
    assert report["ok"]
    kinds = ["EXIF", "16-bit", "stored size", "stored id", "beyond", "map lacks", "default limit"]
    assert [numbers(found(report, words, "warning")) for words in kinds] == [[n] for n in range(7)]
    assert found(report, "never occur", "warning")["values"] == ['"eel"']
    assert "GLOBAL" in found(report, "shuffle buffer", "warning")["message"]
    found(check(f"{LABELLED} strict: true"), "beyond", "error")


def test_the_image_options_settle_their_warnings(check):
    exif = Image.Exif()
    exif[0x0112] = 6
    deep = saved(Image.fromarray(np.ones((6, 8), np.uint16)), "PNG", exif=exif)
    model = f"model {{ ssd {{ num_classes: 3 {SMALL_SSD} }} }}"
    record = boxed("cat", "dog", "eel", image=deep)
    report = check(f"{LABELLED} apply_exif_orientation: true keep_16_bits: true", [record])
    assert report["readers"][0]["findings"] == []
    report = check(f"{model} eval_input_reader {{ {LABELLED} apply_exif_orientation: true }}")
    assert report["readers"][0]["sizes"]["max"] == [8, 6]
    assert report["readers"][0]["findings"] == [found(report, "16-bit", "warning")]


def test_a_pipeline_is_checked_as_training_would_run_it(check):
    config = f"""
        model {{ ssd {{ num_classes: 2 {SMALL_SSD} }} }}
        train_config {{ batch_size: 64 max_number_of_boxes: 2 }}
        train_input_reader {{ {LABELLED} }}
        eval_input_reader {{ tf_record_input_reader {{ input_path: "none" }} label_map_path: "no" }}
    """
    records = [
        *[boxed("Dog", "cat")] * 7,
        boxed("eel"),
        boxed("cat", "cat", "dog", "dog"),
        boxed("cat", boxes=[[0.5, 0.5, 0.1, 0.1]]),
        boxed("cat", image=b"no picture"),
    ]
    report = check(config, records)
    unknown = found(report, "text that nearly matches", "error")
    assert (unknown["count"], numbers(unknown)) == (7, [0, 1, 2, 3, 4])
    assert unknown["details"] == ['Did you mean "dog"?']
    assert found(report, "outside 1 to 2", "error")["count"] == 1
    assert found(report, "cut at the limit of 2", "error")["count"] == 2
    assert numbers(found(report, "a maximum below the minimum", "error")) == [9]
    found(report, "set max_number_of_boxes: 4", "warning")
    assert "no JPEG" in found(report, "cannot be decoded", "error")["details"][0]
    found(report, "num_classes is 2", "warning")
    train, evaluation = report["readers"]
    assert train["outputs"]["image"]["shape"] == [4, 4, 3]
    assert len(evaluation["findings"]) == 2  # both paths at once


def test_reading_goes_on_past_damage(check):
    record = TENSOR
    step = framing.HEADER_BYTES + len(record) + framing.FOOTER_BYTES
    data = bytearray(write_records(Path("a.record"), [record] * 8).read_bytes())
    data[step + 40] ^= 1  # a payload
    data[3 * step + 1] ^= 1  # a length
    del data[5 * step + 50]  # as when CRLF becomes LF
    Path("a.record").write_bytes(data[:-9])
    packed = write_records(Path("b.record"), [record] * 2, "GZIP")
    packed.write_bytes(packed.read_bytes()[:-12])
    Path("c.record").write_text("Not a file of records at all.")

    report = check(PATHS)
    damaged, compressed = [f for f in report["readers"][0]["findings"] if "damaged" in f["kind"]]
    assert numbers(damaged) == [1, 3, 5, 7]
    assert f"record 1 at byte {step}" in damaged["details"][0]
    assert Path(compressed["places"][0]["file"]).name == "b.record"
    assert Path(found(report, "left out", "error")["places"][0]["file"]).name == "c.record"
    assert report["readers"][0]["records"] == 5


def test_every_frame_of_a_sequence_is_decoded(check):
    frames = [pixels(), pixels()], [[BOX], [BOX, BOX]], [["cat"], ["dog", "eel"]]
    broken = sequence_record(*frames, lists={"image/encoded": [png(pixels()), b"junk"]})
    report = check(LABELLED, [sequence_record(*frames), broken])
    assert numbers(found(report, "cannot be decoded", "error")) == [1]
    assert report["readers"][0]["objects"]["mean"] == 1.5


def test_segmentation_blocks_are_counted(check):
    record = segmentation.encode(
        image=png(pixels(2, 3)), name=b"a", height=2, width=3, labels=png([[0, 0, 7], [7, 7, 7]])
    )
    config = """
        tf_record_input_reader { input_path: "a.record" num_examples: 5 }
        tf_record_input_reader { input_path: "normal.dist" num_examples: 2 height: 2 width: 3 }
    """
    report = check(config, [record] * 2)
    found(report, "has 2 records, but its num_examples is 5", "warning")
    counts = report["readers"][0]["classes"]["counts"]
    assert [(row["id"], row["count"]) for row in counts[:2]] == [(0, 4), (7, 8)]


def test_skeletons_must_fit_their_labels(check):
    labels = np.zeros((12, 12, 5), np.uint16)
    labels[4:7, 4:7, 1:4] = 3
    edge = np.roll(labels, 5, axis=0)
    records = [
        volume_record(labels, {3: [[5, 5, 2]]}),
        volume_record(labels, {}),
        volume_record(labels, {3: [[20, 20, 80]]}, voxel_size=(4, 4, 40)),
        volume_record(labels, {3: [[20, 20, 80]]}),
        volume_record(edge, {3: [[30, 5, 2]]}, origin=(12, 0, 0)),  # a tile: all is well
    ]
    report = check(f"{PATHS} kernel_device: CPU step {{ bake_skeleton {{}} }}", records)
    kinds = ["label(s) without a skeleton", "with skeletons in physical", "far from their object"]
    assert [numbers(found(report, words, "error")) for words in kinds] == [[1], [2], [3]]
    assert (report["errors"], report["warnings"]) == (3, 0)
    found(check(PATHS), "without a skeleton", "warning")
    report = check(f"{PATHS} kernel_device: CPU step {{ bake_skeleton {{}} }}", records[1:2])
    found(report, "The first batch fails", "error")


def test_tensors_and_a_step_that_does_not_suit_them(check):
    records = [tensor.encode({"image": np.full((2, 3, 1), value, "f4")}) for value in (1, np.nan)]
    assert numbers(found(check(PATHS, records), "NaN", "warning")) == [1]
    report = check(f"{PATHS} step {{ bake_skeleton {{}} }}")
    found(report, 'bake_skeleton needs the key "instance_labels"', "error")
    assert numbers(found(report, "NaN", "warning")) == [1]


def test_an_order_that_cannot_work_is_an_error(check):
    write_records("a.record", [TENSOR], "GZIP")
    found(check(f"{PATHS} shuffle_mode: GLOBAL"), "compressed", "error")


@pytest.mark.parametrize("config", ["shufle: true", "{{{", ""])
def test_a_config_that_does_not_load_still_gives_json(check, config):
    assert check(config)["errors"] == 1


def test_names_are_shown_as_plain_text(capsys):
    write_label_map(Path("labels.pbtxt"), "[red]<b>\\033[2J")
    write_records("\x1b]0;x\a.record", [boxed("\x1b[31m\n")])
    Path("a.config").write_text(LABELLED)
    for flag in ("--config=a.config", "--input_path=*.record"):
        main(["check", flag])
    out, err = capsys.readouterr()
    assert all(line.isprintable() for line in (out + err).split("\n"))
    assert "[red]<b>\\x1b[2J" in out
    assert "\\x1b]0;x\\x07.record, record 0" in out


def test_usage():
    assert main(["check"]) == main(["check", "--config=a", "--input_path=b"]) == 2
