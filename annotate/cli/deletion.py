"""`crowdsem delete`"""

import sys

import click

from annotate.site import open_site
from protocols.errors import InputError
lazy from annotate.services.core.audit import COMMAND_LINE_ACTOR
lazy from annotate.services.core.storage import compact_database
lazy from annotate.services.privacy import deletion
lazy from annotate.services.studies import get_study


@click.command("delete")
@click.argument("study_name", metavar="STUDY")
@click.option("--yes", "is_confirmed", is_flag=True, help="Do not prompt for the study's name.")
def delete_study_command(study_name: str, is_confirmed: bool) -> None:
    """Delete STUDY with its items, workers, responses and ledger. This cannot be undone.

    Its batches must be closed, and no money may be owed or reserved.
    """
    open_site()
    study = get_study(study_name)
    deletion.require_deletable(study)
    confirmed_name = study.name if is_confirmed else _prompt_for_name(study.name)
    deletion.delete_study(study, confirmed_name, COMMAND_LINE_ACTOR)
    if deletion.purge_study(study):
        compact_database()
    else:
        click.echo("The site will purge its rows when its running job has ended.", err=True)


def _prompt_for_name(study_name: str) -> str:
    """Prompt the user to confirm `study_name`, and return the typed name. Raises InputError without
    a terminal.
    """
    if not sys.stdin.isatty():
        raise InputError(f"nothing was deleted: add --yes to confirm deleting {study_name!r}")
    click.echo(f"This deletes {study_name!r} and all its data, and cannot be undone.", err=True)
    return str(click.prompt("Type the study's name to confirm", err=True))
