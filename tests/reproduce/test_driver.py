from click.testing import CliRunner

from tests.reproduce.__main__ import reproduce_papers_command
from tests.reproduce.document import INTRODUCTION, parse_parts, update_page


def test_the_command_rewrites_only_the_named_part(tmp_path):
    page_path = tmp_path / "reproduction.md"
    update_page(page_path, "unavailable", "Old title", "Stale.")
    update_page(
        page_path, "prediction", "Prediction", "Slow to compute.\n\n## A heading of its own"
    )

    cli_result = CliRunner().invoke(
        reproduce_papers_command, ["unavailable", "--data", str(tmp_path), "--out", str(page_path)]
    )

    assert cli_result.exit_code == 0
    page_text = page_path.read_text("utf-8")
    markdown_by_part = parse_parts(page_text)
    assert page_text.startswith(INTRODUCTION)
    assert list(markdown_by_part) == ["prediction", "unavailable"]
    assert (
        markdown_by_part["prediction"]
        == "## Prediction\n\nSlow to compute.\n\n## A heading of its own"
    )
    assert markdown_by_part["unavailable"].startswith(
        "## What cannot be reproduced\n\n| Published result"
    )
