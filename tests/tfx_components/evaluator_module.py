"""An Evaluator's module that flips labels and predictions, to 1 minus what they were.

It flips the labels of the output "labels", and the predictions of the output "predictions".
"""

import apache_beam as beam
import numpy as np
import tensorflow_model_analysis as tfma


def flip(extracts):
    extracts = dict(extracts)
    for key in (tfma.LABELS_KEY, tfma.PREDICTIONS_KEY):
        extracts[key] = {**extracts[key], key: 1 - np.asarray(extracts[key][key])}
    return extracts


def custom_extractors(eval_shared_model, eval_config, tensor_adapter_config):
    *first, unbatch, slicer = tfma.default_extractors(eval_shared_model, eval_config)
    return [*first, tfma.extractors.Extractor("Flip", beam.Map(flip)), unbatch, slicer]
