"""Replays golden cases against bakeline:  python replay.py [FOLDER ...]

Further keys are allowed. Keys listed under `defect`, and cases marked `era_conflict`, are skipped.
"""

import json
import os
import sys
import types
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

from bakeline.builders import (
    config_util,
    dataset_builder,
    decoder_builder,
    image_resizer_builder,
    inputs,
)
from bakeline.protos import input_reader_pb2


def stand_in_model(kind, model_config):
    resize = image_resizer_builder.build(config_util.get_image_resizer_config(model_config))

    def preprocess(images):
        image, shape = resize(images[0]) if kind == "resize_only" else (images[0], None)
        return image[None], (tf.shape(image) if shape is None else shape)[None]

    return types.SimpleNamespace(preprocess=preprocess)


def as_the_original(reader, engine):
    reader.MergeFrom(engine)
    reader.drop_remainder = reader.drop_remainder or not reader.HasField("drop_remainder")
    text_format.Merge("on_bad_annotation: KEEP dct_method: INTEGER_FAST", reader)


def one_hot(depth):
    key = "groundtruth_classes"
    return lambda example: {**example, key: tf.one_hot(example[key] - 1, depth)}


def run_reader_case(name, kwargs, engine):
    reader = text_format.Merge(
        Path("input.config").read_text("utf-8"), input_reader_pb2.InputReader()
    )
    as_the_original(reader, engine)
    if name == "TfExampleDecoder.decode":
        records = tf.data.TFRecordDataset(list(reader.tf_record_input_reader.input_path))
        return records.map(decoder_builder.TfExampleDecoder(**kwargs).decode)
    if "transform_input_data_fn" in kwargs:
        kwargs["transform_input_data_fn"] = one_hot(
            kwargs["transform_input_data_fn"]["one_hot_classes"]
        )
    if "input_context" in kwargs:
        kwargs["input_context"] = tf.distribute.InputContext(**kwargs["input_context"])
    return dataset_builder.build(reader, **kwargs)


def run_pipeline_case(name, kwargs, engine):
    configs = config_util.get_configs_from_pipeline_file("input.config")
    model = configs["model"]
    for key in {"train_input_config", "eval_input_config"} & set(configs):
        as_the_original(configs[key], engine)
    if name == "image_resizer_builder.build":
        resize = image_resizer_builder.build(config_util.get_image_resizer_config(model))

        def resized(example):
            parts = resize(
                tf.cast(example["image"], tf.float32), example["groundtruth_instance_masks"]
            )
            return dict(zip(("image", "masks", "true_image_shape"), parts, strict=False))

        return dataset_builder.build(configs["eval_input_config"]).map(resized)
    if "model" in kwargs:
        kwargs["model"] = stand_in_model(kwargs["model"], model)
    mode = "train" if "train" in name else "eval"
    function = getattr(inputs, name.removeprefix("inputs."))
    result = function(configs[f"{mode}_config"], configs[f"{mode}_input_config"], model, **kwargs)
    return result() if "create_" in name else result


def flattened(element):
    if isinstance(element, dict):
        return element
    return {
        f"{side}/{k}": v
        for side, d in zip(("features", "labels"), element, strict=False)
        for k, v in d.items()
    }


def difference(key, tensor, want, era):
    got = np.asarray(tf.cast(tensor, tf.float32) if tensor.dtype == tf.bfloat16 else tensor)
    if era == "2018" and key.endswith("group_of"):  # int64 then, bool since
        got = got.astype(want.dtype)
    if want.dtype.kind == "S":
        got = got.astype("S")
    elif got.dtype != want.dtype:
        return f"dtype {got.dtype}, not {want.dtype}"
    if got.shape != want.shape:
        return f"shape {got.shape}, not {want.shape}"
    if want.dtype.kind == "f":
        slack = 1e-3 if key.endswith(("image", "channels")) else 1e-6
        return None if np.allclose(got, want, rtol=0, atol=slack, equal_nan=True) else "values"
    return None if np.array_equal(got, want) else "values"


def problems(folder, fields=""):
    """fields are added to the case's reader."""
    os.chdir(folder)
    case, expected = json.loads(Path("case.json").read_text("utf-8")), np.load("expected.npz")
    run = run_reader_case if case["config_type"] == "InputReader" else run_pipeline_case
    dataset = run(
        case["function"],
        dict(case["kwargs"]),
        text_format.Parse(fields, input_reader_pb2.InputReader()),
    )
    elements = [flattened(e) for e in dataset.take(case.get("take") or case["num_elements"] + 1)]
    if len(elements) != case["num_elements"]:
        yield f"{len(elements)} elements, not {case['num_elements']}"
        return
    for name in expected:
        index, key = name.split("/", 1)
        if key in case.get("defect", {}).get("keys", ()):
            continue
        tensor = elements[int(index)].get(key)
        found = (
            "missing" if tensor is None else difference(key, tensor, expected[name], case["era"])
        )
        if found:
            yield f"{name}: {found}"


def main(roots):
    cases = sorted(p.resolve() for root in roots for p in Path(root).rglob("case.json"))
    cases = [p.parent for p in cases if "era_conflict" not in json.loads(p.read_text("utf-8"))]
    failed = 0
    for folder in cases:
        try:
            found = list(problems(folder))
        except Exception as error:
            found = [f"{type(error).__name__}: {str(error)[:200]!r}"]
        if found:
            failed += 1
            print(folder.name, "; ".join(found[:3]))
    print(f"{len(cases) - failed} of {len(cases)} golden cases match")
    return 1 if failed or not cases else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [Path(__file__).parent / "golden"]))
