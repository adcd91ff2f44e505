"""Records, configs, label maps and volumes are opened in a process that has no TensorFlow."""

from tests.support import run_python

START = """
import os, pkgutil, sys
from pathlib import Path
import numpy as np
sys.modules["tensorflow"] = None
import bakeline
os.chdir(sys.argv[1])
"""


def run(code, folder):
    result = run_python(START + code, folder)
    assert result.returncode == 0, result.stderr


def test_records_are_written_found_indexed_sampled_and_read(tmp_path):
    code = """
from bakeline.data import writing
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.storage import framing, random_access, record_files, sampling
from bakeline.protos.record_pb2 import Example

features = [{"feature": {"n": {"int64_list": {"value": [n]}}}} for n in range(6)]
records = [Example(features=one).SerializeToString() for one in features]
writing.write_records(records, ["a-0", "a-1"], count=6)
writing.write_records(records, ["packed"], count=6, compression="GZIP")
assert list(framing.payloads(*record_files.find_record_files(["packed"]))) == records
Path("a-1").write_bytes(Path("a-1").read_bytes()[:-1])
found = record_files.find_record_files(["a-*"])
assert sampling.sample(found).has("n")
indexed = random_access.IndexedFiles(found, None, WarningLog(found), skips=True)
indexed.fingerprint()
data, spans, damage = indexed.read(np.array([1, 1]), np.array([0, 2]))
assert data[slice(*spans[0])].tobytes() == records[3] and "cut off" in damage[1]
"""
    run(code, tmp_path)


def test_configs_label_maps_and_volumes_open_without_slow_imports(tmp_path):
    code = """
from bakeline.builders import config_util, label_map_util
from bakeline.data import writing
from bakeline.data.storage import tensors

Path("config").write_text("num_epochs: 3")
assert config_util.read_input_reader("config").num_epochs == 3
Path("labels").write_text('item { name: "cat" id: 1 }')
assert label_map_util.get_label_map_dict("labels") == {"cat": 1}
try:
    sys.exit(label_map_util.load_labelmap("label"))
except label_map_util.LabelMapNotFoundError as error:
    assert 'Did you mean "labels"' in str(error)
assert tensors.parse(tensors.serialize([1, 2])).tolist() == [1, 2]
assert not {"ml_dtypes", "numba"} & set(sys.modules)

from bakeline.data import hdf5, people, prediction, volumes
for module in pkgutil.iter_modules(volumes.__path__, "bakeline.data.volumes."):
    __import__(module.name)
np.save("volume.npy", np.ones((2, 3, 4), np.uint8))
assert prediction.open_volume("volume.npy", "XYZ").shape == (2, 3, 4, 1)
slow = {"h5py", "scipy.ndimage", "scipy.sparse", "skimage"}
assert not slow & set(sys.modules), slow & set(sys.modules)
"""
    run(code, tmp_path)
