"""Simulated studies in which each list has its own annotators, and accuracy scores for their
labels.
"""

import numpy as np
import pandas as pd

from analysis import prepare
from analysis.pipeline import run_step
from analysis.simulation import Crowd, assign_items

LABEL_KEY = ["item", "property"]
MAX_CORRELATION_LOSS = 0.015
"""The maximum amount by which a label's correlation with `truth` may be below the correlation of
the unadjusted mean.
"""


def simulate_lists(list_effects, list_size, crowd, scale_type, bias_sd=0.5, seed=0):
    """Return a long frame with `truth`, in which no annotator works on two lists.

    Each of `list_effects` is the mean latent value of a list of `list_size` items, which its own
    `crowd` judges. `bias_sd` is the SD of the annotators' biases. `scale_type` is "rating",
    "binary" or "confidence" (binary with confidence ratings). `seed` seeds all sampling.
    """
    rng, list_frames = np.random.default_rng(seed), []
    for list_index, list_effect in enumerate(list_effects):
        slots = assign_items(list_size, crowd, seed=rng.integers(2**32))[["item", "annotator"]]
        item_effects = rng.normal(list_effect, 0.8, list_size)[pd.factorize(slots["item"])[0]]
        biases = rng.normal(0, bias_sd, crowd.annotators)[pd.factorize(slots["annotator"])[0]]
        slots = f"list {list_index} " + slots
        list_frames.append(slots.assign(list=list_index, truth=item_effects, bias=biases))
    frame = pd.concat(list_frames, ignore_index=True).assign(property="p")
    latent_values = frame["truth"] + frame.pop("bias") + rng.normal(0, 0.8, len(frame))
    if scale_type == "rating":
        ratings = (4 + latent_values).round().clip(1, 7)
        return frame.assign(response=ratings, value=ratings)
    if scale_type == "confidence":
        frame["confidence"] = np.ceil(2 * latent_values.abs()).clip(1, 5)
    return frame.assign(response=latent_values > 0, value=(latent_values > 0).astype(float))


def build_list_crowd(redundancy):
    """Return the crowd of a list whose `redundancy` annotators all judge every item."""
    return Crowd(redundancy, redundancy)


def compute_label_table(frame):
    """Return `label`, `pooled` and `mean` for the long `frame`, indexed by item and property."""
    responses = prepare(frame)
    labels, pooled_labels = (run_step(responses, step)[step] for step in ("labels", "pooled"))
    return labels.merge(pooled_labels).set_index(LABEL_KEY)[["label", "pooled", "mean"]]


def correlate_with_truth(frame):
    """Return Pearson's r of each column of `compute_label_table(frame)` with `truth`."""
    return compute_label_table(frame).corrwith(frame.groupby(LABEL_KEY)["truth"].first())
