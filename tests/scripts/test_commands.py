import itertools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bakeline.builders import config_util, dataset_builder
from bakeline.kernels.runtime import code_cache
from bakeline.scripts import demo
from bakeline.scripts.main import VERBS, main
from bakeline.tools.timing import meter
from tests import oracle
from tests.support import run_python

CONVERT = ["convert", "--format=volume", "--images=image.npy", "--labels=labels.npy"]
REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.zeros((5, 12, 20), np.uint16)  # Z, Y, X
    labels[1:4, 1:6, 1:19], labels[:, 7:11, 4:9] = 3, 500
    np.save("labels.npy", labels)
    np.save("image.npy", labels.astype(np.float32) / 2)
    return labels


def examples(config, *, unsmoothed=False):
    if unsmoothed:
        Path(config).write_bytes(Path(config).read_bytes().replace(b"INSTANCE", b"NONE"))
    reader = config_util.read_input_reader(str(config))
    return list(dataset_builder.build(reader).as_numpy_iterator())


def test_tiles_of_the_starter_config_stitch_into_the_oracles_answer(labels):
    flags = [*CONVERT, "--voxel_size=0.5,0.5,1.5"]
    assert main([*flags, "--output=whole.tfrecord"]) == 0
    tiled = ["--tile_shape=8,8,3", "--num_shards=5", "--compression=gzip"]
    assert main([*flags, *tiled, "--output=tiles.tfrecord"]) == 0

    (whole,) = examples("whole.config", unsmoothed=True)
    np.testing.assert_array_equal(whole["image"][..., 0], labels.T / 2)
    skeletons = {n: whole["skeleton_points"][whole["skeleton_ids"] == n] for n in (3, 500)}
    baked = np.moveaxis(whole["baked_skeleton"], -1, 0)
    assert oracle.count_wrong_voxels(baked, labels.T, skeletons, (1, 1, 3)) == 0

    stitched = np.full_like(whole["baked_skeleton"], np.nan)
    for tile in examples("tiles.config", unsmoothed=True):
        inside = tile["instance_labels"] != 0
        box = tuple(map(slice, tile["origin"], tile["origin"] + inside.shape))
        stitched[box] = tile["baked_skeleton"] + tile["origin"] * inside[..., None]
    np.testing.assert_array_equal(stitched, whole["baked_skeleton"])


def test_the_starter_config_works_from_anywhere_whatever_the_path():
    """The configs' paths are joined in one reader, and each record is known by its voxel size."""
    cases = itertools.product(['é "a" b', "x[1]*", "c\\t", "a@2"], [[], ["--num_shards=1"]])
    readers = []
    for number, (name, shards) in enumerate(cases, 1):
        output = f"{number}/{name}/{name}"
        size = f"--voxel_size={number},{number},{number}"
        assert main([*CONVERT, f"--output={output}", size, *shards]) == 0
        readers.append(config_util.read_input_reader(f"{output}.config"))
    joined, *others = readers
    for other in others:
        joined.tf_record_input_reader.MergeFrom(other.tf_record_input_reader)
    os.chdir(Path(output).parent)
    sizes = [int(example["voxel_size"][0]) for example in dataset_builder.build(joined)]
    assert sorted(sizes) == list(range(1, 9))


def test_several_volumes_with_swc_folders_from_a_flagfile(labels, capsys):
    for n in (1, 2):
        np.save(f"raw{n}.npy", labels + n)
        np.save(f"mask{n}.npy", (labels == 3) * n)
        os.mkdir(f"swc{n}")
        Path(f"swc{n}/{n}.swc").write_text(f"1 0 {10 + n} 6 4 1 -1")
    Path("flags").write_text(
        "--format=volume\n--images=raw*.npy\n--labels=mask*.npy\n--skeletons=swc*\n"
        "--skeleton_units=physical\n--voxel_size=2,2,2\n--output=a.tfrecord\n"
    )
    assert main(["convert", "--flagfile=flags"]) == 0
    assert "raw1.npy and 1 more: axes ZYX (assumed" in capsys.readouterr().err
    points = [example["skeleton_points"].tolist() for example in examples("a.config")]
    assert points == [[[5.5, 3, 2]], [[6, 3, 2]]]


def test_an_edited_config_is_kept(capsys):
    Path("a.config").write_text("mine")
    assert main([*CONVERT, "--output=a.tfrecord"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("a.config").read_text() == "mine" and not Path("a.tfrecord").exists()


def test_bad_data_found_midway_leaves_no_file(labels):
    np.save("bad.npy", -labels.astype(int))
    assert main([*CONVERT, "--images=image.npy", "--labels=bad.npy", "--output=out/a"]) == 1
    assert not list(Path().glob("out/*"))


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        ([], 2, "Usage"),
        (["covert"], 2, 'Did you mean "convert"'),
        (["convert"], 2, "--format must"),
        (["convert", "--format=cube"], 2, "volume"),
        (["convert", "--flagfile=absent"], 2, "absent"),
        (CONVERT, 2, "--output must"),
        ([*CONVERT, "--ouput=a"], 2, 'Did you mean "--output"'),
        ([*CONVERT, "--output=a", "b.npy"], 2, "globs in quotes"),
        *[([verb, "absent.config"], 1, "'absent.config'") for verb in ("preview", "bench")],
        (["export", "--output=a.npz", "absent.config"], 1, "'absent.config'"),
        (["check", "a.config", "b.config"], 2, '"b.config" belongs to no flag'),
        (["check", "--config=a.config", "b.config"], 2, '"b.config" belongs to no flag'),
        (["check", "--input_path", "a-0", "a-1"], 2, "globs in quotes"),
        ([*CONVERT, "--output=a", "--voxel_size=1,nan,1"], 2, "three positive"),
        ([*CONVERT, "--output=a", "--num_shards=0"], 2, "num_shards"),
        ([*CONVERT, "--output=a", "--axes=ZY"], 1, "do not fit"),
        ([*CONVERT, "--output=a", "--skeletons=*.swc"], 1, "nothing matches"),
        ([*CONVERT, "--output=image.npy/a"], 1, "image.npy"),
    ],
)
def test_mistakes_get_a_message_and_a_status(argv, status, message, capsys):
    assert main(argv) == status
    assert message in capsys.readouterr().err


def test_help_imports_no_heavy_library():
    code = textwrap.dedent("""
        import runpy, sys
        for verb in sys.argv[1:]:
            sys.argv = ["bakeline", *verb.split(), "--help"]
            try:
                runpy.run_module("bakeline", run_name="__main__")
            except SystemExit as exit:
                assert exit.code == 0, verb
            assert not {"tensorflow", "scipy"} & set(sys.modules), verb
            print(end="\\0")
    """)
    result = run_python(code, "", *VERBS)
    assert result.returncode == 0, result.stderr
    texts = dict(zip(["", *VERBS], result.stdout.split("\0")[:-1], strict=True))
    assert all("--" in text for text in texts.values()) and "--json" in texts["check"]


def test_the_demo_runs_twice_without_the_extras(capsys, monkeypatch):
    for module in ("h5py", "tifffile"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(demo, "_TIMING_SECONDS", 0.01)
    monkeypatch.setattr(meter, "_LEAST_EXAMPLES", 1)
    for _ in range(2):
        assert main(["demo", "--output_dir=my demo, [1]"]) == 0
        assert "a second on the" in capsys.readouterr().out
    with Image.open("my demo, [1]/demo.png") as picture:
        assert len(picture.getcolors(10**6)) > 1000
    (config := Path("my demo, [1]/demo.config")).write_text("# edited")
    assert main(["demo", "--output_dir=my demo, [1]"]) == 1
    assert config.read_text() == "# edited" and "--overwrite" in capsys.readouterr().err
    assert main(["demo", "--output_dir=my demo, [1]", "--overwrite"]) == 0


def test_a_real_run_is_quiet_and_survives_a_narrow_encoding():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(REPOSITORY)}
    del environment["TF_CPP_MIN_LOG_LEVEL"]
    Path("empty.config").write_text('tf_record_input_reader { input_path: "猫" }', "utf-8")
    command = [sys.executable, "-m", "bakeline", "check", "--config=empty.config"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (result.returncode, "\\u732b" in result.stdout) == (1, True)
    assert (
        result.stderr.removeprefix(f"{code_cache.COMPILING}\n")
        == "bakeline check: training would fail or lose data.\n"
    )


def test_a_config_needs_no_flag(capsys):
    assert main([*CONVERT, "--output=a.tfrecord"]) == 0
    capsys.readouterr()
    assert main(["check", "a.config", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["config"] == "a.config"


def test_convert_imports_tensorflow_only_to_write_a_png_and_then_quietly():
    for name in ("photos/cat/a.jpg", "photos/dog/b.png", "photos/dog/c.bmp", "e.tif"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 3)).save(name)
    Path("a.csv").write_text("filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,0,0,2,2\n")
    commands = [
        " ".join(CONVERT[1:]),
        "--format=folders --images=photos",
        "--format=csv --annotations=a.csv --images=photos/cat",
        "--format=segmentation --images=photos/dog/b.png",
        "--format=matting --images=photos/cat/a.jpg --alphas=photos/dog/b.png",
        "--format=tensor --images=image.npy",
        "--format=records --input_path=0.record",
        "--format=segmentation --images=e.tif --labels=photos/dog/b.png",
    ]
    code = textwrap.dedent("""
        import os, sys
        from bakeline.scripts.main import main
        del os.environ["TF_CPP_MIN_LOG_LEVEL"]
        os.chdir(sys.argv[1])
        for number, flags in enumerate(sys.argv[2:]):
            assert "tensorflow" not in sys.modules, flags
            print(end="\\0", file=sys.stderr)
            assert main(["convert", *flags.split(), f"--output={number}.record"]) == 0
    """)
    result = run_python(code, Path.cwd(), *commands)
    assert result.returncode == 0, result.stderr
    assert result.stderr.endswith("\0")
