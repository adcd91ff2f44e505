"""Turns the errors of TensorFlow's decoders and assertions into plain sentences."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from bakeline.data.tf.codecs.image_headers import JPEG_VALUES

_LOSSY_FRAMES, _LOSSLESS_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA), (0xC3, 0xCB, 0xF7)  # markers
_CODEC_ERRORS = {  # TensorFlow's words, and what they mean
    "jpeg::Uncompress failed": (
        "The JPEG is corrupt or cut off, or claims more than the "
        f"{JPEG_VALUES // 3:,} pixels that TensorFlow decodes. Write the record again, with a "
        "whole or smaller image"
    ),
    "Invalid JPEG data": "The JPEG header is corrupt or cut off. Write the record again",
    "Invalid PNG": "The PNG is corrupt or cut off. Write the record again",
}


def with_jpeg_cause(message: str, inputs: Iterable[Any]) -> str:
    """If the message blames a JPEG, and the inputs hold a sound one of a rare kind, says that."""
    if not message.startswith("The JPEG"):
        return message
    arrays = (np.array(v, object) if isinstance(v, bytes) else np.asarray(v) for v in inputs)
    strings = (each for array in arrays if array.dtype.hasobject for each in array.flat)
    for kind in filter(None, map(_rare_kind_of_jpeg, strings)):
        return (
            f"The JPEG is {kind}, which cannot be decoded here. Save it as PNG, or as 8-bit JPEG."
        )
    return message


def _rare_kind_of_jpeg(data: bytes) -> str:
    """Of the first JPEG in a file or a record, by its frame header."""
    at = data.find(b"\xff\xd8\xff") + 2
    while at >= 2 and len(segment := data[at : at + 5]) == 5 and segment[0] == 0xFF:
        if segment[1] in _LOSSLESS_FRAMES:
            return "lossless"
        if segment[1] in _LOSSY_FRAMES:
            return "12-bit" if segment[4] == 12 else ""
        at += 2 + int.from_bytes(segment[2:4], "big")
    return ""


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
