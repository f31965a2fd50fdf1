"""Property configurations: the distinct vectors of one annotator's ratings of one argument.

Reisinger et al. (2015), section 5.
"""

import pandas as pd

from analysis.measures import Scales
from analysis.papers import collapse_ratings
from analysis.sections import Section, Table, format_count
lazy from analysis.papers.figures import draw_configuration_ranks

# Property keys are lowercase, so these column names cannot collide with one.
RANK, COUNT = "Rank", "Count"
MAX_LISTED_CONFIGURATIONS = 10


def configurations(responses: pd.DataFrame, scales: Scales) -> pd.DataFrame:
    """Count the distinct vectors of collapsed `responses` to the ordinal properties in `scales`.

    A vector includes N/A ratings, and is counted only if it has every property. The result has the
    columns RANK, COUNT and one for each property, and is sorted by descending count.
    """
    property_names, columns = list(scales), ["item", "annotator", "property", "value"]
    rating_rows = responses[columns][responses["property"].isin(property_names)]
    ratings = rating_rows.pivot(index=["item", "annotator"], columns="property", values="value")
    ratings = ratings.reindex(columns=property_names).dropna()
    vectors = pd.DataFrame(
        {
            property_name: collapse_ratings(ratings[property_name], scales[property_name])
            for property_name in scales
        }
    )
    frequencies = vectors.astype(int).value_counts().rename(COUNT).reset_index()
    frequencies = frequencies.sort_values(
        [COUNT, *property_names], ascending=False, ignore_index=True
    )
    frequencies[RANK] = frequencies.index + 1
    return frequencies[[RANK, COUNT, *property_names]]


def build_configuration_section(counts: pd.DataFrame) -> Section:
    """Return the report section for `counts`, the result of `configurations`."""
    top_counts, judgment_count = counts.head(MAX_LISTED_CONFIGURATIONS), int(counts[COUNT].sum())
    # The table is transposed, because there are usually more properties than listed ranks.
    frame = top_counts.set_index(RANK).T.rename(index={COUNT: "Judgments"}).add_prefix("#")
    summary = (
        f"The study has {format_count(len(counts), 'distinct configuration')} of {len(frame) - 1} "
        f"properties, in {format_count(judgment_count, 'judgment')}. A configuration is one "
        "annotator's ratings of one argument, each mapped to the nearer end of the scale unless it "
        "is the midpoint. If a few roles explained the ratings, a few configurations would cover "
        "the data."
    )
    if len(counts) > len(top_counts):
        coverage = top_counts[COUNT].sum() / judgment_count
        summary += (
            f" The {len(top_counts)} most frequent cover {coverage:.0%} of the judgments, and "
            f"{(counts[COUNT] == 1).mean():.0%} of the configurations occur once."
        )
    frame, title = frame.reset_index(names="property"), "The most frequent configurations"
    table = Table.from_frame("configurations-top", title, frame, {"property": "Property"})
    figure = draw_configuration_ranks(counts[COUNT])
    return Section("configurations", "Property configurations", (summary,), (table,), (figure,))
