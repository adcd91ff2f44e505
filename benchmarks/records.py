"""Makes the benchmarks' records without TensorFlow, so that a run can do without it."""

import io
from typing import Any

from PIL import Image

from bakeline.protos import record_pb2


def encoded(image: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def example(features: dict[str, list]) -> bytes:
    kinds = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
    typed = {key: {kinds[type(own[0])]: {"value": own}} for key, own in features.items()}
    return record_pb2.Example(features={"feature": typed}).SerializeToString()
