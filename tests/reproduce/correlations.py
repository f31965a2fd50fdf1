from analysis.papers.correlations import by_property, correlations
from analysis.readers.labels import read_labels
from tests.reproduce.markdown import format_table, join_blocks

TITLE = "2019: correlations between properties"
LABEL_FILES = {"argument": "arg_norm_data.tsv.gz", "predicate": "pred_norm_data.tsv.gz"}
PUBLISHED_CORRELATIONS = {
    ("argument", "particular", "kind"): -0.33,
    ("argument", "particular", "abstract"): -0.28,
    ("argument", "kind", "abstract"): -0.11,
    ("predicate", "particular", "dynamic"): 0.00,
    ("predicate", "particular", "hypothetical"): -0.25,
}


def compare_correlations(data_directory):
    """Yield (item kind, properties, item count, published r, computed r) for each published r.

    Pearson's r is computed from the normalized label files in `data_directory`.
    """
    rows_by_pair = {}
    for item_kind, file_name in LABEL_FILES.items():
        correlation_table = correlations(
            by_property(read_labels(data_directory / "genericity" / file_name))
        )
        rows_by_pair |= {
            (item_kind, frozenset([row.first, row.second])): row
            for row in correlation_table.itertuples()
        }
    for (item_kind, *property_names), published_r in PUBLISHED_CORRELATIONS.items():
        row = rows_by_pair[item_kind, frozenset(property_names)]
        yield item_kind, " and ".join(property_names), row.items, published_r, row.r


def build_markdown(data_directory):
    comparison_rows = list(compare_correlations(data_directory))
    max_difference = max(
        abs(published_r - computed_r) for *_, published_r, computed_r in comparison_rows
    )
    return join_blocks(
        "Pearson's r between the released normalized labels, on train and dev.",
        format_table(["Items", "Properties", "Count", "Paper", "Ours"], comparison_rows),
        f"The largest difference is {max_difference:.3f}, and the paper prints two decimals.",
    )
