import pytest

from tests.support import reader, write_records


@pytest.fixture
def config(tmp_path):
    """Writes records, and returns a reader that gives each once, in order."""

    def make(records, text=""):
        once = " shuffle: false num_epochs: 1 num_readers: 1 "
        return reader(write_records(tmp_path / "a.record", records), text=once + text)

    return make
