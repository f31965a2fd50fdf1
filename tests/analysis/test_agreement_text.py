"""Tests of the text of the report's agreement section and methods paragraph."""

import re

import pandas as pd
import pytest

from analysis import prepare
from analysis.pipeline import assemble, run_step
from analysis.sections import Figure, format_value
from analysis.simulation import Crowd, Traits, simulate
from tests.analysis.studies import analyze_mixed_study

DEGENERATE_TRAITS = Traits(3, 0.7, 3)


@pytest.fixture(autouse=True)
def _unrendered_figures(monkeypatch):
    analyze_mixed_study()  # Other modules share this cached result, and need its figures.
    monkeypatch.setattr("analysis.plotting.render_figure", lambda *_: Figure("", "", "", "", 0, 0))


def build_sections(frame):
    """Return the sections of the agreement-only report on `frame`, by key."""
    responses = prepare(frame)
    steps = ["annotators", *(f"agreement:{property_name}" for property_name in responses.scales)]
    results = assemble(responses, [run_step(responses, step) for step in steps])
    return {section.key: section for section in results.sections}


def test_alpha_precedes_every_kappa_in_every_table():
    tables = [
        table
        for section in analyze_mixed_study()[1].sections
        for table in section.tables
        if {"kappa_mean", "kappa_high"} & set(table.column_keys)
    ]

    assert len(tables) >= 4
    for table in tables:
        headings = [heading.text for heading in table.headings]
        assert next(heading for heading in headings if re.search("[ακ]", heading)) == "α"
        assert not {"κ", "κ low", "κ high"} & set(headings)
    assert {"Fleiss's κ", "2019 κ"} <= set(tables[0].columns)


def test_the_methods_paragraph_quotes_each_2019_kappa_with_its_alpha():
    results = analyze_mixed_study()[1]
    (paragraph,) = next(row.paragraphs for row in results.sections if row.key == "methods")

    row = results.agreement.loc[results.agreement["kappa_mean"].idxmax()]
    assert f"for {row['property']} (α = {format_value(row['alpha'])})" in paragraph
    assert paragraph.index("α") < paragraph.index("Fleiss's κ") < paragraph.index("2019 κ")
    assert "resample items only" in paragraph
    assert "Cohen's κ with quadratic weights" not in paragraph


def test_the_methods_paragraph_claims_item_effects_only_where_they_were_fitted():
    frame = simulate(300, {"rare": DEGENERATE_TRAITS, "usual": Traits()}, Crowd(30, 2))

    (mixed_text,) = build_sections(frame)["methods"].paragraphs
    (degenerate_text,) = build_sections(frame[frame["property"] == "rare"])["methods"].paragraphs

    assert "annotators and items, except for rare" in mixed_text
    assert "intercepts for annotators only" in degenerate_text
    assert "intercepts for annotators and items" not in degenerate_text


def test_the_methods_paragraph_names_cohens_kappa_for_two_annotators():
    frame = simulate(30, ["size"], Crowd(2, 2), points=range(1, 6))

    (paragraph,) = build_sections(frame)["methods"].paragraphs

    assert "Cohen's κ with quadratic weights (Cohen 1968) was" in paragraph
    assert "pooled" not in paragraph


def test_a_tables_note_explains_only_the_columns_that_it_has():
    frame = pd.DataFrame({"item": range(20), "property": "p"}).merge(
        pd.DataFrame({"annotator": [0, 1]}), how="cross"
    )
    frame["response"] = (frame["item"] + frame["annotator"] * (frame["item"] > 3)) % 2 == 0

    table = build_sections(frame)["agreement"].tables[0]

    assert "Judgments needed" not in table.columns
    assert "Judgments needed" not in table.note
    assert "Raw is" in table.note
