"""The entry points that run the papers' analyses and return them as report sections."""

from collections.abc import Mapping

import pandas as pd

from analysis.features.lexicons import Lexicons
from analysis.measures import Scales
from analysis.papers import has_grammatical_functions, select_ordinal_scales
from analysis.papers.categories import categorize
from analysis.papers.configurations import build_configuration_section, configurations
from analysis.papers.contrasts import build_contrast_section, subject_minus_object
from analysis.papers.correlations import build_correlation_section, by_property, correlations
from analysis.papers.roles import build_alignment_section, role_alignment
from analysis.responses.inference import infer_scales
from analysis.sections import Section
lazy from analysis.papers.comparison import build_comparison_section, compare
lazy from analysis.papers.labelers import build_labeler_section, label_protoroles


def paper_sections(
    responses: pd.DataFrame,
    labels: pd.DataFrame,
    texts: Mapping[str, str],
    scales: Scales | None = None,
) -> list[Section]:
    """Return the contrast, configuration and correlation sections for `responses` and `labels`.

    `texts` maps item ids to sentences. If `scales` is None, it is inferred from `responses`.

    A section without data is omitted.
    """
    sections = []
    if has_grammatical_functions(responses):
        if len(contrasts := subject_minus_object(responses)):
            sections.append(build_contrast_section(contrasts))
        scales = scales or infer_scales([responses[["property", "response"]]])
        ordinal_scales = select_ordinal_scales(responses, scales)
        if len(ordinal_scales) > 1 and len(counts := configurations(responses, ordinal_scales)):
            sections.append(build_configuration_section(counts))
    label_matrix = by_property(labels)
    if len(pairs := correlations(label_matrix)):
        sections.append(build_correlation_section(labels, label_matrix, pairs, texts))
    return sections


def role_section(responses: pd.DataFrame, roles: pd.DataFrame) -> Section:
    """Return the section that aligns `responses` with `roles`, the result of `read_roles`."""
    return build_alignment_section(role_alignment(responses, roles))


def labeler_section(
    responses: pd.DataFrame, scales: Scales, *, lexicons: Lexicons | None = None, seed: int = 0
) -> Section:
    """Return the section on proto-role labeling.

    `responses`, `scales`, `lexicons` and `seed` are passed to `label_protoroles`.
    """
    return build_labeler_section(label_protoroles(responses, scales, lexicons=lexicons, seed=seed))


def category_section(
    labels: Mapping[str, pd.DataFrame], categories: pd.Series[str], *, seed: int = 0
) -> Section:
    """Return the section that compares `labels`, keyed by study name, with `categories`.

    `categories` is the result of `read_categories`, and `seed` seeds the folds.
    """
    dataset = categorize(labels, categories)
    return build_comparison_section(dataset, compare(dataset, seed=seed))
