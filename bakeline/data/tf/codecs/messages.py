"""Turns the errors of TensorFlow's decoders and assertions into plain sentences."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from bakeline.data.codecs import jpeg, refusals
from bakeline.data.tf.codecs.images import NO_IMAGE

_CODEC_ERRORS = {  # how TensorFlow's messages start, and what they mean
    ("jpeg::Uncompress failed",): refusals.CORRUPT_JPEG,
    ("Invalid JPEG data",): refusals.corrupt("JPEG header"),
    ("Invalid PNG",): refusals.corrupt("PNG"),
    ("Invalid GIF",): refusals.corrupt("GIF"),
    ("Failed to decode WebP",): refusals.corrupt("WebP"),
    (
        *("Incomplete bmp", "Input size should match (header_size", "header size must be nonneg"),
        *("Width must be positive", "Height must be nonzero"),
    ): refusals.corrupt("BMP"),
    ("Unknown image file format",): NO_IMAGE,
}


def with_jpeg_cause(message: str, inputs: Iterable[Any]) -> str:
    """If the message blames a JPEG, and the inputs hold a valid one of a rare kind, says that."""
    if not message.startswith("The JPEG"):
        return message
    arrays = (np.array(v, object) if isinstance(v, bytes) else np.asarray(v) for v in inputs)
    strings = (each for array in arrays if array.dtype.hasobject for each in array.flat)
    for kind in filter(None, map(_rare_kind_of_jpeg, strings)):
        return refusals.rare_jpeg(kind)
    return message


def _rare_kind_of_jpeg(data: bytes) -> str:
    """Of the first JPEG in a file or a record."""
    start = data.find(jpeg.SIGNATURE)
    frame = jpeg.read_frame(memoryview(data)[start:]) if start >= 0 else None
    return frame.rare_kind if frame else ""


def plain_message(text: str) -> str:
    """An op's own message, without TensorFlow's stack traces and node names."""
    if eager := re.match(r"Expected '.*?' to be true\. Summarized data: (.*)", text, re.DOTALL):
        words = (re.fullmatch(r"""b(['"])(.*)\1|(.*)""", line) for line in eager[1].splitlines())
        return " ".join(word[2] or word[3].replace(",", "") for word in words if word)
    text = text.split("Original stack trace")[0]
    if eager := re.fullmatch(r"Expected '.*' to be true\. Summarized data: ((?s:.*))", text):
        return " ".join(map(_plain_word, eager[1].splitlines()))
    lines = re.findall(r"^\s*(?:\(\d+\) [A-Z_]+: )?(.*)\n\s*\[\[", text, re.MULTILINE)
    message = re.sub(r"\{\{.*?\}\}", "", lines[0] if lines else text).strip()
    message = message.split(", value: ")[0]  # a parser appends the whole record
    if asserted := re.fullmatch(r"assertion failed: \[(.*)\]", message):
        return asserted[1].replace("] [", " ").replace("\\'", "'").replace('\\"', '"')
    return next((ours for its, ours in _CODEC_ERRORS.items() if message.startswith(its)), message)


def _plain_word(line: str) -> str:
    """An eager assertion shows text as a bytes literal, and a list with commas."""
    text = re.fullmatch(r"""b(['"])(.*)\1""", line)
    return text[2].replace("\\'", "'") if text else line.replace(", ", " ")
