"""Reads JPEG records from an S3 server on this machine that answers each request after 30 ms.

python -m benchmarks.bucket [--shards=128] [--delay_ms=30]
"""

import asyncio
import contextlib
import io
import itertools
import multiprocessing
import os
import re
import shutil
import socket
import statistics
import tempfile
import time
import zlib
from pathlib import Path
from urllib import parse

from absl import app, flags

from bakeline.builders import dataset_builder
from bakeline.data.core.records import RecordFile
from bakeline.data.storage import framing, writing
from bakeline.scripts import main as commands
from tests import buckets

SHARDS = flags.DEFINE_integer("shards", 128, "Each has 20 records.")
DELAY_MS = flags.DEFINE_float("delay_ms", 30, "Added to each request.")

_RESIZE = "step { resize_image { new_height: 320 new_width: 320 } }"
_WORK = {
    "SSD": "step { random_horizontal_flip {} } step { ssd_random_crop {} } " + _RESIZE,
    "SSD, in the files' order": "shuffle: false step { ssd_random_crop {} } " + _RESIZE,
    "Mosaic": "sample_1_of_n_examples: 4 step { random_mosaic { height: 320 width: 320 } }",
}
_DATE = "Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT"


def answer(folder, method, target, headers):
    """The status, the further headers and the body: as much of S3 as reading needs."""
    url = parse.urlsplit(target)
    key = parse.unquote(url.path).removeprefix("/bucket").lstrip("/")
    if not key:
        rows = (
            f"<Contents><Key>{path.name}</Key><Size>{path.stat().st_size}</Size><ETag>1</ETag>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for path in sorted(folder.iterdir())
        )
        return "200 OK", [], f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode()
    if not (path := folder / key).is_file():
        return "404 Not Found", [], b""
    size = path.stat().st_size
    if method == "HEAD":
        return "200 OK", [_DATE, "ETag: 1"], range(size)
    start, last = map(int, re.search(r"range: bytes=(\d+)-(\d+)", headers).groups())
    with path.open("rb", buffering=0) as file:
        body = os.pread(file.fileno(), last + 1 - start, start)
    span = f"Content-Range: bytes {start}-{start + len(body) - 1}/{size}"
    return "206 Partial Content", [_DATE, "ETag: 1", span], body


def serve(listener, folder, delay, counts):
    async def connection(reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := (await reader.readuntil(b"\r\n\r\n")).decode():
                await asyncio.sleep(delay)
                method, target, rest = request.split(" ", 2)
                status, headers, body = answer(folder, method, target, rest.lower())
                lines = [f"HTTP/1.1 {status}", f"Content-Length: {len(body)}", *headers, "", ""]
                body = b"" if method == "HEAD" else body
                writer.write("\r\n".join(lines).encode() + body)
                counts[0], counts[1] = counts[0] + 1, counts[1] + len(body)

    async def forever():
        await (await asyncio.start_server(connection, sock=listener, backlog=512)).serve_forever()

    asyncio.run(forever())


def write(folder):
    from benchmarks import photos

    with tempfile.TemporaryDirectory() as other:
        files = map(RecordFile, photos.write_records(other))
        records = [record for file in files for record in framing.payloads(file)]
    count, paths = 20 * SHARDS.value, writing.shard_paths(folder / "train", SHARDS.value)
    writing.write_records(itertools.islice(itertools.cycle(records), count), paths, count=count)
    return sum(path.stat().st_size for path in paths)


def build(root, text):
    from tests import support

    config = support.reader(f"{root}/train-*", text=f"seed: 1 num_epochs: 1 {text}")
    return dataset_builder.build_on_device(config, 32, framework="array")


def epoch(batches):
    """Its rate, and a checksum of its boxes and of some of each image's pixels."""
    start, count, checksum = time.perf_counter(), 0, 0
    for batch in batches:
        count += len(batch["image"])
        for array in (batch["image"][:, ::16, ::16], batch["groundtruth_boxes"]):
            checksum = zlib.crc32(array.tobytes(), checksum)
    return count / (time.perf_counter() - start), checksum


def measure(folder, size, counts):
    @contextlib.contextmanager
    def fresh_node(title):
        counts[:], start = [0, 0], time.perf_counter()
        shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "bakeline"), ignore_errors=True)
        yield
        seconds = time.perf_counter() - start
        print(f"{title}: {seconds:.2f} s, {counts[0]} requests, {counts[1] / size:.3f}x the bytes")

    epoch(build(folder, _WORK["SSD"]))  # loads the kernels
    with fresh_node("build, with no index"):
        build("s3://bucket", _WORK["SSD"])
    with contextlib.redirect_stdout(io.StringIO()):
        assert commands.main(["index", f"--input_path={folder}/train-*"]) == 0
    with fresh_node("build, with an index beside the shards"):
        build("s3://bucket", _WORK["SSD"])
    for name, text in _WORK.items():
        local, remote, pairs = build(folder, text), build("s3://bucket", text), []
        counts[:] = [0, 0]
        for _ in range(5):
            (disk, expected), (bucket, checksum) = epoch(local), epoch(remote)
            assert checksum == expected
            pairs.append((disk, bucket, bucket / disk))
        disk, bucket, ratio = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"{name}: {bucket:.0f} examples a second, {ratio:.0%} of the disk's {disk:.0f}; "
            f"{counts[0] // 5} requests and {counts[1] / 5 / size:.3f}x the bytes an epoch"
        )


def main(_) -> None:
    listener, counts = socket.create_server(("127.0.0.1", 0)), multiprocessing.RawArray("q", 2)
    os.environ.update(buckets.settings(listener.getsockname()[1]))
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as cache:
        arguments = listener, Path(name), DELAY_MS.value / 1000, counts
        multiprocessing.Process(target=serve, args=arguments, daemon=True).start()
        size = write(Path(name))
        print(f"{20 * SHARDS.value} records in {SHARDS.value} shards, {size / 1e6:.0f} MB")
        os.environ["XDG_CACHE_HOME"] = cache
        measure(Path(name), size, counts)


if __name__ == "__main__":
    app.run(main)
