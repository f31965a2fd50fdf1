"""The table of a study's protocol versions, for its report and its data sheet."""

from dataclasses import replace

from analysis.report import VERSIONS_TABLE_KEY
from analysis.responses import Responses
from analysis.results import Results
from analysis.sections import SectionKey, Table
from annotate.models.studies import Study
from annotate.services.core.protocol_versions import list_protocol_versions


def build_versions_table(study_id: int, responses: Responses) -> Table:
    """Return each protocol version of the study `study_id`, with its row count in `responses`."""
    response_counts = responses.table["protocol_version"].value_counts()
    rows = tuple(
        (
            version.number,
            f"{version.created_at:%Y-%m-%d %H:%M}",
            int(response_counts.get(str(version.number), 0)),
            version.summary,
        )
        for version in list_protocol_versions(Study.objects.get(pk=study_id))
    )
    headings = ("Version", "Since (UTC)", "Responses", "Changes")
    note = "The statistics pool all versions. The counts include those of excluded annotators."
    return Table(VERSIONS_TABLE_KEY, "Protocol versions", headings, rows, note)


def add_versions_table(study_id: int, responses: Responses, results: Results) -> Results:
    """Return `results` with `build_versions_table(study_id, responses)` in its study section, if
    that table has several rows.
    """
    versions_table = build_versions_table(study_id, responses)
    if len(versions_table.rows) == 1:
        return results
    sections = []
    for section in results.sections:
        tables = [table for table in section.tables if table.key != VERSIONS_TABLE_KEY]
        is_study = section.key == SectionKey.STUDY
        sections.append(replace(section, tables=(*tables, versions_table)) if is_study else section)
    return replace(results, sections=tuple(sections))
