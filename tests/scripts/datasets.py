"""Tiny datasets in the working folder, and what `convert` made of them."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from bakeline.builders import dataset_builder, label_map_util
from bakeline.scripts.main import main
from tests.scripts.test_convert_detection import stored
from tests.scripts.test_convert_folders import put
from tests.support import reader

YAML = "train: images/train\nval: images/val\nnames: [cat, dog]\n"
ROW = "1 0.5 0.5 0.5 0.2"
BOX = [0.25, 0.4, 0.75, 0.6]


def pictures(*paths, first_shade=0):
    for shade, path in enumerate(paths, first_shade):
        put(path)
        Image.new("L", (20, 10), shade).save(path, "PNG")


def convert(kind, location, *flags):
    source = f"--{'images' if kind == 'folders' else 'annotations'}={location}"
    return main(["convert", f"--format={kind}", source, "--output=a.record", *flags])


def examples(config="a.config"):
    text = Path(config).read_text()
    assert "engine: BATCH" in text
    return list(dataset_builder.build(reader(text=text)).as_numpy_iterator())


def class_ids():
    return label_map_util.get_label_map_dict("a_label_map.pbtxt")


def values(path, key="filename"):
    return [record[key][0] for record in stored(path)]


def masks(path="a.record"):
    return [np.asarray(Image.open(io.BytesIO(png))) for png in stored(path)[0]["mask"]]


def block(top, bottom, left, right):
    mask = np.zeros((10, 20), np.uint8)
    mask[top:bottom, left:right] = 1
    return mask


def yolo(rows=ROW, config=YAML):
    pictures("d/images/train/1.png", "d/images/train/2.png", "d/images/val/3.png")
    put("d/labels/train/1.txt", rows)
    put("d/labels/val/3.txt", rows)
    put("d/data.yaml", config)
    return "d/data.yaml"


def labelme(*shapes, path="d/1.json", **more):
    document = {"shapes": shapes, "imagePath": "1.png", "imageWidth": 20, "imageHeight": 10}
    put(path, json.dumps(document | more))
    return "d"


def cvat(body):
    pictures("d/images/1.png")
    labels = "<label><name>dog</name></label><label><name>cat</name></label>"
    image = f'<image id="0" name="1.png" width="20" height="10">{body}</image>'
    meta = f"<meta><job><labels>{labels}</labels></job></meta>"
    put("d/annotations.xml", f"<annotations>{meta}\n{image}</annotations>")
    return "d/annotations.xml"


def box_list():
    pictures(*(f"{n}.png" for n in range(10)))
    rows = [f"{n}.png,class{n},1,1,5,5" for n in range(10)]
    put("boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    return "boxes.csv"


def coco(category):
    pictures("d/1.png")
    document = {
        "images": [{"id": 0, "file_name": "1.png"}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["dog", "cat", "dog"])],
        "annotations": [{"image_id": 0, "category_id": category, "bbox": [1, 1, 4, 4]}],
    }
    put("d/coco.json", json.dumps(document))
    return "d/coco.json"


def voc():
    put("d/1.xml", '<?xml version="1.0"?>\n<annotation><filename>1.png</filename></annotation>')
    return "d/1.xml"
