"""No test depends on a speed: bottlenecks are tested on made-up costs."""

import json
from pathlib import Path

import numpy as np
import pytest

from bakeline.data.layouts import tensor
from bakeline.scripts.main import main
from bakeline.tools import config_file
from bakeline.tools.timing import cuts, meter, report
from bakeline.tools.timing.cuts import Work
from bakeline.tools.timing.meter import Cost
from bakeline.tools.timing.profile import Profile, Stage
from tests.detection_records import detection_record, jpeg, pixels, png
from tests.support import reader, run_python, write_records

PATHS = 'tf_record_input_reader { input_path: "a.record" }'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_records("a.record", [detection_record(boxes=[[0, 0, 1, 1]], labels=[1])] * 20, "GZIP")


def made_up(read, decode, batch, text=""):
    """The report on a run whose cuts took these (wall, CPU) seconds for each example."""
    works = (Work.READ, Work.DECODE, Work.BATCH)
    costs = (Cost(*read), Cost(*decode), Cost(*batch))
    profile = Profile(
        plan=config_file.bare(reader("a.record", text=text)).plan(4),
        build_seconds=1,
        first_seconds=2,
        idle_memory=10**8,
        peak_memory=10**9,
        cores=2,
        free_cores=2,
        stages=tuple(Stage(w.name.lower(), w, c) for w, c in zip(works, costs, strict=True)),
    )
    return report.of(profile)


def test_a_reader_of_one_epoch_is_timed_stage_by_stage(capsys):
    write_records("a.record", [tensor.encode({"image": np.ones((6, 8, 3), np.uint8)})] * 20, "GZIP")
    Path("a.config").write_text(f"{PATHS} num_epochs: 1 step {{ random_adjust_hue {{}} }}")
    assert main(["bench", "--config=a.config", "--batch_size=2", "--seconds=0.01", "--json"]) == 0
    out, err = capsys.readouterr()
    result = json.loads(out)
    names = [stage["name"] for stage in result["stages"]]
    assert names == ["read", "decode", "random_adjust_hue", "batch"]
    assert result["bottleneck"] in names and result["cures"]
    wall_ms = sum(stage["wall_ms"] for stage in result["stages"])
    assert wall_ms == pytest.approx(1000 / result["examples_per_second"])
    assert result["peak_memory_bytes"] >= result["idle_memory_bytes"] > 10**7
    assert "only 20 record(s)" in err


def test_a_pipeline_files_one_step_is_cut_into_its_parts():
    Path("a.config").write_text(f"""
        model {{ ssd {{
          num_classes: 1 feature_extractor {{ type: "ssd_mobilenet_v2" }}
          image_resizer {{ fixed_shape_resizer {{ height: 4 width: 4 }} }} }} }}
        train_config {{
          data_augmentation_options {{ random_horizontal_flip {{}} }}
          data_augmentation_options {{ random_adjust_hue {{}} }} }}
        train_input_reader {{ {PATHS} }}""")
    assert [cut.name for cut in cuts.of(config_file.load_one("a.config").plan(2))] == [
        "read",
        "parse",
        "decode + random_horizontal_flip",
        "random_adjust_hue",
        "resize and normalise",
        "pad",
    ]


def test_with_all_cores_busy_cpu_time_decides():
    result = made_up(read=(0.007, 0.002), decode=(0.009, 0.018), batch=(0.01, 0.02))
    text = report.render(result)
    assert "Bottleneck: decode, with 80% of the CPU time." in text
    for words in ("100, in batches of 4", "after 2.0 s", "1,000 MB", "bakeline serve"):
        assert words in text


def test_with_cores_idle_the_clock_decides():
    result = made_up(read=(0.007, 0.001), decode=(0.009, 0.004), batch=(0.01, 0.005))
    assert (result["bottleneck"], result["cpu_bound"]) == ("read", False)
    assert result["cures"][0].startswith("1 file(s) are compressed")


@pytest.mark.parametrize("codec", [jpeg, png])
def test_jpeg_is_advised_only_for_png_images(codec):
    masks = {"o/mask": [png(np.ones((96, 96)))]}
    record = detection_record(codec(pixels(96, 96)), [[0, 0, 1, 1]], labels=[1], extra=masks)
    write_records("a.record", [record])
    result = made_up((1, 2), (8, 16), (9, 18), "load_instance_masks: true mask_type: PNG_MASKS")
    advice = " ".join(result["cures"])
    assert "near the size" in advice and "load_instance_masks" in advice
    assert ("JPEG rather than PNG" in advice) == (codec is png)


def test_noise_gives_no_stage_a_negative_cost():
    result = made_up(read=(1, 2), decode=(5, 10), batch=(4, 8))
    assert [stage["share"] for stage in result["stages"]] == [0.25, 0.75, 0]


@pytest.mark.parametrize("flag", ["--seconds=0", "--seconds=nan", "--batch_size=0"])
def test_usage(flag):
    assert main(["bench", "--config=a.config", flag]) == 2


def test_the_peak_is_not_below_the_idle_size_when_linux_lowers_its_mark(monkeypatch, capsys):
    readings = iter([2_412_810_240, 2_412_675_072])
    monkeypatch.setattr(meter, "status_bytes", lambda _: next(readings))
    Path("a.config").write_text(PATHS)
    assert main(["bench", "--config=a.config", "--seconds=0.01", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["peak_memory_bytes"] == result["idle_memory_bytes"] == 2_412_810_240


def test_peak_memory_is_not_the_parent_processes():
    _held = np.ones(400 << 20, np.uint8)
    result = run_python(
        "from bakeline.tools.timing import meter; b'x' * (100 << 20); print(meter.peak_memory())"
    )
    assert 100 << 20 < int(result.stdout) < 400 << 20


def test_peak_memory_is_known_where_proc_does_not_give_it(monkeypatch):
    peak = meter.peak_memory()
    monkeypatch.setattr(Path, "read_text", lambda _: "VmSize:\t8 kB\nVmRSS:\t4 kB\n")  # as gVisor
    assert meter.peak_memory() > 0.9 * peak
