import pickle

import numpy as np
import pytest

from bakeline.builders.dataset_builder import build
from bakeline.data import people
from bakeline.data.people.attributes import DUKE, MARKET
from bakeline.errors import ConfigError, DataError, NoFilesError
from tests.data.people import samples

A, B = "bounding_box_train/0007_c3s1_3.jpg", "bounding_box_train/0002_c3s1_0.jpg"


def column(dataset, key):
    return [int(item[key]) for item in dataset]


def test_items(market):
    normalization = {"mean": [0.1, 0.2, 0.3], "std": 0.5}
    dataset = build({**market, "name": "Market1501", "transform": {"normalization": normalization}})
    assert isinstance(dataset, people.ReidDataset)
    assert column(dataset, "pid") == [0, 0, 0, 1, 1, 2]
    assert column(dataset, "original_pid") == [2, 2, 2, 7, 7, 10]
    assert dataset.info["num_classes"] == len({item["pid"] for item in dataset}) == 3
    item = pickle.loads(pickle.dumps(dataset[-6]))
    expected = (samples.noise(8, 4) / 255 - [0.1, 0.2, 0.3]) / 0.5
    np.testing.assert_allclose(item["img"].numpy(), expected.transpose(2, 0, 1), atol=1e-6)
    assert (type(item["img"].numpy()), item["img"].dtype) == (np.ndarray, np.float32)
    assert isinstance(item["img"].mean(), np.float32)
    assert item["pid"].numpy() == 0
    assert item["path"].numpy().endswith(B.encode())
    with pytest.raises(IndexError):
        dataset[6]


def test_gallery_comes_before_queries_with_raw_pids(market):
    config = {**market, "name": "market1501_test"}
    dataset = build(config)
    assert column(dataset, "pid") == [-1, 0, 1, 3, 3]
    assert (dataset.info["num_gallery"], dataset.info["num_query"]) == (4, 1)
    assert "original_pid" not in dataset[0]
    filtered = build({**config, "filter_fn": "filter_junk", "limit": 2})
    assert (column(filtered, "pid"), column(filtered, "row_idx")) == ([0, 1], [1, 2])
    assert len(build({**market, "split": "gallery", "filter_fn": "filter_junk"})) == 2
    assert column(build({**market, "pid_limit": 2}), "original_pid") == [2, 2, 2, 7, 7]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"7,{A}\n2,{B}", "utf-8"),
        (f"pid,path\r\n\r\n0007, {A}\r\n,\r\n2.0,{B},\r\n", "utf-8-sig"),
        (f'sep=;\n"7";"{A}"\n"2";"{B}"\n', "utf-16"),
        (f"Caméras, 2015\npath\tcam\tPID\n{A}\t3\t7\n{B}\t3\t2\n", "utf-8"),
        (f"7 {A}\r2 {B}".replace("/", "\\"), "utf-32"),
    ],
)
def test_lists_as_people_save_them(market, tmp_path, text, encoding):
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    dataset = build({**market, "source_file": tmp_path / "list.csv"})
    assert [(row["pid"], row["original_pid"]) for row in dataset.data] == [(0, 7), (1, 2)]


def test_bad_lists_and_images(market, tmp_path, caplog):
    config = {**market, "source_file": tmp_path / "list.csv"}
    config["source_file"].write_text(f"1,gone.jpg\n7,{A}\n")
    with pytest.raises(ConfigError, match=r"gone\.jpg.*skip_missing_images"):
        build(config)
    assert len(build({**config, "filter_fn": lambda row: row["pid"] == 7})) == 1
    dataset = build({**config, "skip_missing_images": True})
    assert column(dataset, "row_idx") == [1]
    assert "1 item(s) are skipped" in caplog.text
    (market["data_dir"] / A).write_text("no image")
    with pytest.raises(DataError, match="0007_c3s1_3"):
        dataset[0]
    config["source_file"].write_text(f"#N/A,{A}\n2,{B}")
    with pytest.raises(DataError, match="line 1"):
        build(config)
    config["source_file"].write_text("1,gone.jpg\n")
    with pytest.raises(NoFilesError, match="data_dir"):
        build(config)


def test_lists_of_datasets(market, duke, mpii):
    dataset = build([market, duke])
    assert isinstance(dataset, people.ConcatReidDataset)
    assert [int(item["pid"]) for item, _ in dataset] == [0, 0, 0, 1, 1, 2, 3, 3, 4]
    assert (dataset[6][1], dataset.num_labels, dataset.info["num_labels"]) == ("duke_mtmc", 5, 5)
    tests = build([{**config, "name": config["name"] + "_test"} for config in (market, duke)])
    assert [row["pid"] for row in tests.data] == [-1, 0, 1, 2, 2, -1, 0, 3, 4, 4]
    assert isinstance(build([market]), people.ReidDataset)
    assert len(build([mpii, mpii])) == 4
    for configs in ([market, mpii], [mpii, market]):
        with pytest.raises(ConfigError, match="join only each other"):
            build(configs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "market151"}, 'Did you mean "market1501"'),
        ({"limt": 3}, 'Did you mean "limit"'),
        ({"limit": 0}, "at least 1"),
        ({"data_dir": None}, 'needs the key "data_dir"'),
        ({"data_dir": "nowhere"}, "working directory"),
        ({"transform": {"resise": {}}}, 'Did you mean "resize"'),
        ({"transform": {"resize": {"height": 2, "widht": 2}}}, 'Did you mean "width"'),
        ({"transform": {"resize": {"height": 2}}}, 'resize needs the key "width"'),
        ({"transform": {"fliplr": {"p": 50}}}, "from 0 to 1"),
        ({"transform": {"normalization": {"std": [1, 2]}}}, "list of 3"),
    ],
)
def test_wrong_configs(market, change, message):
    with pytest.raises(ConfigError, match=message):
        build({**market, **change})


def test_attributes_join_by_identity(market, tmp_path):
    columns = {"hat": [2, 1, 1], "age": [1, 4, 2], "upred": [2, 1, 1], "upblack": [1, 1, 2]}
    path = samples.attribute_table(tmp_path / "a.mat", MARKET, (10, 2, 7), **columns)
    config = {"name": "market1501_attribute", "source_file": path}
    table = build(config)
    assert (column(table, "age"), column(table, "upcolor")) == ([0, 3, 1], [2, -1, 0])
    assert table.info["attributes"]["downcolor"] == 9
    joined = {"name": "market1501_attribute_reid", "attribute": config, "reid": market}
    assert column(build(joined), "hat") == [0, 0, 0, 0, 0, 1]
    assert column(build(joined), "pid") == [0, 0, 0, 1, 1, 2]
    with pytest.raises(DataError, match="identity 1,"):
        build({**joined, "reid": {**market, "name": "market1501_test"}})


def test_duke_attributes(tmp_path):
    samples.attribute_table(
        tmp_path / "duke_attribute.mat", DUKE, (1, 2), top=[3, 2], upbrown=[2, 1], upred=[4, 0]
    )
    config = {"name": "duke_mtmc_attribute", "data_dir": tmp_path}
    assert (column(build(config), "top"), column(build(config), "upcolor")) == ([-1, 1], [7, -1])
    with pytest.raises(DataError, match="no struct market_attribute"):
        build({"name": "market1501_attribute", "source_file": tmp_path / "duke_attribute.mat"})
