import pytest

from bakeline.data.storage import record_files
from bakeline.errors import ConfigError

GAP = ["a-00000-of-00003", "a-00002-of-00003"]
WHOLE = ["a-00000-of-00002", "a-00001-of-00002"]


@pytest.fixture
def expand(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def expand(names, patterns):
        for path in map(tmp_path.joinpath, names):
            path.parent.mkdir(exist_ok=True)
            path.touch()
        return [path.removeprefix("./") for path in record_files.expand_all(patterns)]

    return expand


@pytest.mark.parametrize(
    ("names", "patterns", "words"),
    [
        (GAP, ["a-*"], "1 of 3, such as .*a-00001-of-00003"),
        (GAP, ["a-0000[01]-*", "a-00002-*"], "a-00001-of-00003"),
        (WHOLE[:1], ["a-?????-of-00002"], "a-00001-of-00002"),
        (["a-1-of-3.rec", "a-3-of-3.rec"], ["*"], "a-2-of-3.rec"),
        ([f"x/{WHOLE[0]}", f"x/{WHOLE[1]}", f"y/{WHOLE[0]}"], ["*/a-*"], f"y/{WHOLE[1]}"),
        (WHOLE, ["a-*", "a-00001-*"], "would come twice"),
        (WHOLE, ["a@2", f"./{WHOLE[0]}"], "would come twice"),
        ([*WHOLE, "a-00000-of-00001"], ["a-*"], "two versions"),
        ([*WHOLE, "a"], ["a*"], "two versions"),
    ],
)
def test_a_gap_or_a_double_match_is_refused(expand, names, patterns, words):
    with pytest.raises(ConfigError, match=words):
        expand(names, patterns)


@pytest.mark.parametrize(
    ("names", "patterns"),
    [
        (GAP, GAP),
        (GAP, ["a-0000[02]-*"]),
        (["a-00001-of-00002", "a-00002-of-00002"], ["*"]),
        ([f"x/{WHOLE[0]}", f"y/{WHOLE[1]}"], ["x/*", "y/*"]),
        (["a-00000-of-00001", *WHOLE], ["a@1", "a@2"]),
        (["a", "a"], ["a", "a"]),
    ],
)
def test_files_that_were_picked_are_read_as_given(expand, names, patterns):
    assert expand(names, patterns) == names


def test_a_killed_writers_draft_is_not_matched(expand):
    assert expand(["a", ".12ab.partial"], ["*"]) == ["a"]
    assert expand([], [".*.partial"]) == [".12ab.partial"]
