"""`crowdsem protocol` and `crowdsem rescore`: corrections to a study's protocol and test key."""

import sys

import click

from annotate.site import open_site
from protocols.loading import parse_protocol, read_protocol_source
from protocols.tables.writer import write_table
lazy from annotate.models.items import Purpose
lazy from annotate.services import studies
lazy from annotate.services.core.audit import COMMAND_LINE_ACTOR
lazy from annotate.services.studies.revisions import describe_pinned_batches
lazy from annotate.services.workers import control_items, rescoring


@click.command("protocol")
@click.argument("study_name", metavar="STUDY")
@click.argument("protocol_path", metavar="[FILE]", required=False)
def manage_protocol_command(study_name: str, protocol_path: str | None) -> None:
    """Print the protocol of STUDY, or store FILE as its next version.

    After a launch, FILE may reword any text and add questions. A change that would alter the
    meaning of stored answers is rejected. Open forms are accepted under their own version.
    """
    open_site()
    study = studies.get_study(study_name)
    if protocol_path is None:
        sys.stdout.write(study.protocol_source)
        return
    protocol_source = read_protocol_source(protocol_path)
    parse_protocol(protocol_source, protocol_path)  # So that an error names the file.
    if not studies.update_protocol(study, protocol_source, COMMAND_LINE_ACTOR):
        click.echo(f"Nothing differs from version {study.protocol_version}.", err=True)
        return
    click.echo(f"Saved the protocol as version {study.protocol_version}.", err=True)
    for notice in describe_pinned_batches(study):
        click.echo(notice, err=True)


@click.command("rescore")
@click.argument("study_name", metavar="STUDY")
@click.argument("sheet_path", metavar="[SHEET]", required=False)
@click.option("--admit", is_flag=True, help="Admit the screened-out workers who now pass.")
def rescore_test_command(study_name: str, sheet_path: str | None, admit: bool) -> None:
    """Print as CSV the workers of STUDY whose test result a corrected key has changed.

    SHEET, a sheet of test items, first replaces the expected answers of existing test items, and
    adds its other items to the test.
    """
    open_site()
    study = studies.get_study(study_name)
    if sheet_path is not None:
        rows, _ = control_items.read_control_sheet(sheet_path, study.protocol, Purpose.TEST)
        control_items.add_control_items(study, Purpose.TEST, rows, sheet_path, COMMAND_LINE_ACTOR)
    if admit:
        workers = rescoring.admit_workers(study, None, COMMAND_LINE_ACTOR)
        click.echo(f"Admitted {', '.join(map(str, workers)) or 'nobody'}.", err=True)
    changes = rescoring.list_result_changes(study)
    change_rows = ((row.worker.pseudonym, row.passes, row.state.value, row.note) for row in changes)
    write_table(sys.stdout, ("worker", "passes", "state", "note"), change_rows)
    if rescoring.list_admissible_workers(changes):
        click.echo("To admit the workers who now pass, add --admit.", err=True)
