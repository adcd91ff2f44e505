"""A model's predictions: back in the stored images, out as COCO results, and scored."""

from bakeline.builders.predictions.coco_results import write_coco
from bakeline.builders.predictions.evaluation import evaluate
from bakeline.builders.predictions.found import Detections, LabelMap
from bakeline.builders.predictions.way_back import to_original

__all__ = ["Detections", "LabelMap", "evaluate", "to_original", "write_coco"]
