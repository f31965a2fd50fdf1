from importlib import import_module
from pathlib import Path

import click

from tests.reproduce.document import PART_NAMES, update_page


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(PART_NAMES))
@click.option(
    "--data",
    "data_directory",
    envvar="CROWDSEM_TEST_DATA",
    show_envvar=True,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The directory of public corpora and annotations.",
)
@click.option(
    "--out",
    "page_path",
    default=Path(__file__).parents[2] / "docs" / "reproduction.md",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page to update.",
)
def reproduce_papers_command(names, data_directory, page_path):
    """Recompute the parts in NAMES, by default all. Each is written as soon as it is computed."""
    for part_name in names or PART_NAMES:
        part_module = import_module(f"tests.reproduce.{part_name}")
        click.echo(f"{part_module.TITLE} ...", err=True)
        update_page(
            page_path, part_name, part_module.TITLE, part_module.build_markdown(data_directory)
        )


if __name__ == "__main__":
    reproduce_papers_command()
