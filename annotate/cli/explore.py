"""`crowdsem explore`: the analyses of the 2015 and 2019 papers, run on files.

The analyses are imported lazily, so that --help does not load pandas.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
lazy import pandas as pd

from annotate.cli.analyze import missing_option
from protocols.errors import InputError
from protocols.files import decode_argument, get_file_name
lazy from analysis.features.lexicons import load_lexicons
lazy from analysis.features.parses import read_texts
lazy from analysis.papers import correlations, select_ordinal_scales
lazy from analysis.papers.categories import categorize, read_categories
lazy from analysis.papers.comparison import build_comparison_section, compare
lazy from analysis.papers.configurations import build_configuration_section, configurations
lazy from analysis.papers.contrasts import build_contrast_section, subject_minus_object
lazy from analysis.papers.labelers import build_labeler_section, label_protoroles
lazy from analysis.papers.roles import build_alignment_section, read_roles, role_alignment
lazy from analysis.pipeline import add_corpus
lazy from analysis.readers import read_responses
lazy from analysis.readers.labels import read_labels
lazy from analysis.responses import Responses
lazy from analysis.sections import Section, render_page
lazy from protocols.tables.writer import stream_frame

type Paths = tuple[Path, ...]

_DECIMAL_PLACES = 4
_INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _check_report_path(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Return the --report `path`, or raise BadParameter if its suffix or directory is invalid.

    Requiring an HTML suffix prevents overwriting a data file.
    """
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the name must end in .html")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no directory {path.parent}")
    return path


_responses_argument, _labels_argument = (
    click.argument("paths", metavar=metavar, nargs=-1, required=True, type=_INPUT_FILE)
    for metavar in ("RESPONSES...", "LABELS...")
)
_protocol_option = click.option(
    "--protocol", metavar="P", help="A built-in name or a TOML file, which defines the scales."
)
_seed_option = click.option(
    "--seed", default=0, type=click.IntRange(0, 2**32 - 1), help="The seed of the data splits."
)
_report_option = click.option(
    "--report",
    "report_path",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_check_report_path,
    help="Also write an HTML page with tables and figures.",
)


@click.group("explore")
def explore_data_command() -> None:
    """Run the analyses of the 2015 and 2019 papers. Each prints a table as TSV.

    RESPONSES are long files or files of a proto-role release. LABELS are labels.csv files or
    normalized files of the genericity release.
    """


@explore_data_command.command("subject-object")
@_responses_argument
@_protocol_option
@missing_option
@_report_option
def compute_contrasts_command(
    paths: Paths, protocol: str | None, missing_codes: tuple[str, ...], report_path: Path | None
) -> None:
    """Print subject minus object, with and without N/A ratings."""
    contrasts = subject_minus_object(_load_responses(paths, protocol, missing_codes).table)
    if contrasts.empty:
        raise InputError(
            "no verb has both a rated subject and a rated object; the responses need a function "
            "column (subj, obj), and sentence and root columns or ids like SENTENCE:ROOT:ARGUMENT"
        )
    _write_output(contrasts, report_path, lambda: build_contrast_section(contrasts))


@explore_data_command.command("configurations")
@_responses_argument
@click.option(
    "--property",
    "property_names",
    type=decode_argument,
    metavar="NAME",
    multiple=True,
    help="Use only these properties. Repeatable.",
)
@_protocol_option
@missing_option
@_report_option
def count_configurations_command(
    paths: Paths,
    property_names: tuple[str, ...],
    protocol: str | None,
    missing_codes: tuple[str, ...],
    report_path: Path | None,
) -> None:
    """Print the distinct combinations of ratings, most frequent first."""
    responses = _load_responses(paths, protocol, missing_codes)
    if not (scales := select_ordinal_scales(responses.table, responses.scales, property_names)):
        raise InputError("configurations need ratings, and these responses have none")
    if (configuration_counts := configurations(responses.table, scales)).empty:
        raise InputError("no annotator rated every property of an item; choose with --property")
    table = configuration_counts.rename(columns=str.lower)
    _write_output(table, report_path, lambda: build_configuration_section(configuration_counts))


@explore_data_command.command("roles")
@_responses_argument
@click.option("--roles", "roles_path", required=True, type=_INPUT_FILE, help="The table of roles.")
@_protocol_option
@missing_option
@_report_option
def align_roles_command(
    paths: Paths,
    roles_path: Path,
    protocol: str | None,
    missing_codes: tuple[str, ...],
    report_path: Path | None,
) -> None:
    """Print the mean rating for each role and property.

    The table has the column role, and item or any of lemma, function, roleset and arg.
    """
    role_inventory = read_roles(roles_path)
    alignment = role_alignment(
        _load_responses(paths, protocol, missing_codes).table, role_inventory
    )
    count_summary = f"{alignment.matched_count:,} of {alignment.item_count:,}"
    click.echo(f"{count_summary} items have a role.", err=True)
    _write_output(alignment.means, report_path, lambda: build_alignment_section(alignment))


@explore_data_command.command("labelers")
@_responses_argument
@click.option("--corpus", multiple=True, type=_INPUT_FILE, help="A CoNLL-U file. Repeatable.")
@click.option("--lexicons", type=click.Path(path_type=Path), help="A directory of lexicons.")
@click.option("--vectors", type=_INPUT_FILE, help="Word vectors in GloVe's format, for Full.")
@_protocol_option
@missing_option
@_seed_option
@_report_option
def train_labelers_command(
    paths: Paths,
    corpus: Paths,
    lexicons: Path | None,
    vectors: Path | None,
    protocol: str | None,
    missing_codes: tuple[str, ...],
    seed: int,
    report_path: Path | None,
) -> None:
    """Train the proto-role labelers, and print their accuracy."""
    lexicon_tables = load_lexicons(lexicons) if lexicons else None
    responses = _load_responses(paths, protocol, missing_codes, corpus)
    click.echo("Training the labelers ...", err=True)
    labeler_results = label_protoroles(
        responses.table, responses.scales, lexicons=lexicon_tables, vectors=vectors, seed=seed
    )
    section = build_labeler_section(labeler_results)
    click.echo(section.paragraphs[0], err=True)
    _write_output(labeler_results.accuracy, report_path, lambda: section)


@explore_data_command.command("correlations")
@_labels_argument
@click.option(
    "--examples",
    "example_count",
    metavar="N",
    type=click.IntRange(1, 100),
    help="Print N items from each corner of each pair instead.",
)
@click.option("--corpus", multiple=True, type=_INPUT_FILE, help="A CoNLL-U file or a sheet.")
@_report_option
def compute_correlations_command(
    paths: Paths, example_count: int | None, corpus: Paths, report_path: Path | None
) -> None:
    """Print Pearson's r between properties, or example items."""
    labels = read_labels(paths)
    matrix = correlations.by_property(labels)
    if (pairs := correlations.correlations(matrix)).empty:
        min_item_count = correlations.MIN_CORRELATION_ITEMS
        raise InputError(f"no two properties have varying labels on {min_item_count} shared items")
    texts = read_texts(labels, corpus)
    table = correlations.corners(matrix, pairs, texts, example_count) if example_count else pairs
    build_section = correlations.build_correlation_section
    _write_output(table, report_path, lambda: build_section(labels, matrix, pairs, texts))


@explore_data_command.command("categories")
@_labels_argument
@click.option(
    "--categories", "table_path", required=True, type=_INPUT_FILE, help="Columns item and category."
)
@_seed_option
@_report_option
def compare_categories_command(
    paths: Paths, table_path: Path, seed: int, report_path: Path | None
) -> None:
    """Print the accuracy with which labels predict a categorical scheme.

    Each file of LABELS is one study. The labels are joined with the categories by item.
    """
    labels = {name: read_labels(path) for name, path in _derive_study_names(paths).items()}
    category_data = categorize(labels, read_categories(table_path))
    click.echo(f"Cross-validating on {len(category_data.categories):,} items ...", err=True)
    comparison = compare(category_data, seed=seed)
    section = build_comparison_section(category_data, comparison)
    click.echo(section.paragraphs[0], err=True)
    _write_output(comparison.scores, report_path, lambda: section)


def _load_responses(
    paths: Paths, protocol: str | None, missing_codes: tuple[str, ...], corpus: Paths = ()
) -> Responses:
    """Read the responses at `paths`, without those of excluded workers, and print any notes.

    `protocol` is a built-in name or a TOML path. `missing_codes` are the missing-value codes. The
    `corpus` files supply the items' parses.
    """
    responses = add_corpus(read_responses(paths, protocol, missing=missing_codes), corpus)
    for note in responses.notes:
        click.echo(note, err=True)
    if (is_excluded := responses.get_flag("excluded")).any():
        click.echo(f"Dropped {is_excluded.sum():,} responses of excluded workers.", err=True)
    return replace(responses, table=responses.table[~is_excluded])


def _derive_study_names(paths: Paths) -> dict[str, Path]:
    """Return `paths` keyed by stem, directory name or full path, whichever is the first to give
    unique keys.
    """
    stems = [get_file_name(path).split(".")[0] for path in paths]
    for study_names in (stems, [get_file_name(path.resolve().parent) for path in paths]):
        if len(set(study_names)) == len(paths):
            return dict(zip(study_names, paths, strict=True))
    return {decode_argument(str(path)): path for path in paths}


def _write_output(
    table: pd.DataFrame, report_path: Path | None, build_section: Callable[[], Section]
) -> None:
    """Print `table` as TSV, and write `build_section()` as HTML to `report_path`, if given."""
    if report_path:
        title = ", ".join(_derive_study_names(click.get_current_context().params["paths"]))
        report_path.write_text(render_page(title, [build_section()]), "utf-8")
    sys.stdout.writelines(stream_frame(table.round(_DECIMAL_PLACES), "\t"))
    sys.stdout.flush()  # Inside the command, click handles a broken pipe with a quiet exit.
