import numpy as np

from analysis.aggregation.normalized import compute_normalized_labels
from analysis.readers.labels import read_labels
from tests.analysis.crowds import RELEASE_PREFIXES, read_genericity_release
from tests.reproduce.markdown import format_table, join_blocks

TITLE = "2019: normalized labels"


def compute_label_correlations(data_directory):
    """Yield (item kind, property, item count, Pearson's r with the released labels).

    The released judgments and labels are read from `data_directory`.
    """
    for item_kind, prefix in RELEASE_PREFIXES.items():
        released_labels = read_labels(data_directory / "genericity" / f"{prefix}_norm_data.tsv.gz")
        joined_labels = compute_normalized_labels(
            read_genericity_release(data_directory, item_kind)
        ).merge(released_labels, on=["item", "property"])
        for property_name, property_rows in joined_labels.groupby("property"):
            yield (
                item_kind,
                property_name,
                len(property_rows),
                float(property_rows["label_x"].corr(property_rows["label_y"])),
            )


def build_markdown(data_directory):
    correlation_rows = list(compute_label_correlations(data_directory))
    mean_correlation = np.mean([correlation for *_, correlation in correlation_rows])
    return join_blocks(
        "Our labels, from the released judgments, against the released labels, on train and dev.",
        format_table(
            ["Items", "Property", "Count", "Pearson's r"], correlation_rows, decimal_places=3
        ),
        f"""The mean is {mean_correlation:.3f}. It cannot be 1: the paper's objective
        has many optima, and the release holds one of them. Ours penalizes the item effects, and
        has one (see [methods](methods.md#normalized-labels)).""",
    )
