import os
import tempfile

import numpy as np
import pytest

from bakeline.data.storage import cache_files, index, record_files
from bakeline.data.volumes import cache
from tests.support import write_records


def modes(folder):
    return [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())]


@pytest.mark.parametrize("chosen", [None, "chosen"])
def test_indexes_and_skeletons_are_private(tmp_path, chosen):
    path, folder = str(write_records(tmp_path / "a", [b"1"])), chosen and str(tmp_path / chosen)
    index.open_index(record_files.find_record_files([path]), folder)
    cache.cached([path], [], folder, lambda: {"points": np.ones(1)})
    assert modes(tmp_path / (chosen or cache_files.FOLDER)) == [0o700, 0o600, 0o600]


def test_an_older_releases_folder_is_closed(tmp_path):
    (folder := tmp_path / cache_files.FOLDER).mkdir()
    folder.chmod(0o755)
    cache_files.folders(str(tmp_path / "a"), None)
    assert modes(folder) == [0o700]


def test_another_users_folder_is_not_used(tmp_path, monkeypatch):
    other = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in (cache_files.FOLDER, f"bakeline-{other}"):
        (tmp_path / name).mkdir()
    assert cache_files.folders(str(tmp_path / "a"), None) == [str(tmp_path / "bakeline")]
