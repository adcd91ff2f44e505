import os
import random

import pytest
import tensorflow as tf

from bakeline.data.storage import files

NAMES = ["a1", "a2", "ab", "aB", ".h", "a^", "a!", "a]", "a[", "a-", "a*", "a\\", "a b", "a\n"]
PARTS = [
    *("a", "1", ".", "-", "]", "[", "!", "^", "*", "*", "**", "?", r"\*", r"\[", r"\\", r"\1"),
    *("[12]", "[!1]", "[^1]", "[1-b]", "[b-1]", "[!b-1]", "[]]", "[!]]", "[[]", "[1-]", "[-1]"),
    *(r"[\]]", r"[1\-b]", "[*?]", "[.]", "[1^]", "[!]", "[]", "[]-b]"),
    *(f"[[:{name}:]]" for name in ("digit", "alpha", "upper", "punct", "space", "xdigit")),
    "[![:lower:]1]",
]


@pytest.fixture(params=["{}", "file://{}"])
def folder(request, tmp_path):
    return request.param.format(tmp_path)


def test_a_file_is_written_read_renamed_and_removed(folder):
    inner, old, new = (f"{folder}/a/b{name}" for name in ("", "/old", "/new"))
    for _ in range(2):
        files.makedirs(inner)
    for path, data in ((old, b"0123456"), (new, b"replaced")):
        with files.open(path, "wb") as file:
            file.write(data)
    files.rename(old, new)
    with files.open(new) as file:
        assert (file.seek(2), file.read(3), file.read(), file.read(1)) == (2, b"234", b"56", b"")
    assert (files.listdir(inner), files.glob(f"{inner}/n*")) == (["new"], [new])
    assert (files.isdir(inner), files.isdir(new), files.exists(new)) == (True, False, True)
    assert files.stat(new).size == 7
    assert files.stat(new).time // 10**9 == tf.io.gfile.stat(new).mtime_nsec // 10**9
    files.remove(new)
    assert (files.exists(new), files.state_of(new), files.glob(f"{old}/*")) == (False, None, [])


def read(path):
    with files.open(path) as file:
        return file.read()


@pytest.mark.parametrize(
    "use", [read, files.stat, files.listdir, files.remove, lambda path: files.rename(path, path)]
)
def test_a_missing_file_is_an_os_error_with_its_name(folder, use):
    with pytest.raises(FileNotFoundError) as caught:
        use(f"{folder}/absent")
    assert caught.value.filename == f"{folder}/absent"


def test_a_file_that_cannot_be_reached_does_not_pass_for_gone():
    for use in (files.exists, files.state_of):
        with pytest.raises(OSError, match="scheme 'unknown' not implemented"):
            use("unknown://a/b")


def test_local_patterns_match_what_gfile_matches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for inner in ("", "d", ".g", "d/e"):
        (tmp_path / inner).mkdir(exist_ok=True)
        for name in NAMES:
            (tmp_path / inner / name).touch()
    os.symlink("d", "link")
    os.symlink("absent", "a0")
    starts = ["", "", "./", "d/", "d/./", "d/../", "*/", "*/e/", "**/*/", "no/", "a1/"]
    starts += [f"{tmp_path}/", f"{tmp_path}//d/"]
    draws = random.Random(0)
    patterns = ["", "a0", "d/", "*/", "d/*/", "*/../a1", *(f"a{part}" for part in PARTS)]
    patterns += [
        draws.choice(starts) + "".join(draws.choices(PARTS + ["a", "*"] * 9, k=draws.randint(1, 3)))
        for _ in range(1500)
    ]
    matched = 0
    for pattern in patterns:
        expected = sorted(tf.io.gfile.glob(pattern))
        assert sorted(files.glob(pattern)) == expected, pattern
        matched += bool(expected)
    assert matched > 300
