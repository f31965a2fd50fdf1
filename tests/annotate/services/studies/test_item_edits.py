"""Editing items, and comparing a corrected sheet with them, through each interface."""

import random

import pytest
from click.testing import CliRunner
from django.core.files.base import ContentFile

from annotate.cli import batches, cli
from annotate.cli import item_edits as item_commands
from annotate.models.studies import Role
from annotate.services.batches import lifecycle, quotes
from annotate.services.batches.requests import (
    ItemFilter,
    LaunchRequest,
    QuoteChangedError,
    StaleRequestError,
)
from annotate.services.items import diffs, imports
from annotate.services.studies import item_edits, item_uploads
from protocols.errors import InputError
from protocols.item_types import ITEM_TYPES
from protocols.sheets import format_sheet_text, parse_sheet_text
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.studies import make_batch, make_study, run_jobs

pytestmark = pytest.mark.django_db
ROWS = ("[Owls] hunt at nihgt.", "[Bees] dance in the hive.", "[Cats] sleep all day.")
CORRECTED_ROWS = ("[Foxes] dig.", "[Owls] hunt at night.", *ROWS[1:])


def build_sheet(rows, file_name="animals.csv"):
    return ContentFile("\n".join(["text", *rows, ""]).encode(), name=file_name)


def upload_sheet(study, rows, file_name="animals.csv", preview=imports.PreviewMode.ALWAYS):
    imports.enqueue_file_import(study, [build_sheet(rows, file_name)], "ada", preview)
    run_jobs()
    return item_uploads.find_preview(study)


def apply_preview(study, preview, **options):
    item_uploads.confirm_preview(study, preview.id, "ada", **options)
    run_jobs()


def list_texts(study, purpose="task"):
    return sorted(study.items.filter(purpose=purpose).values_list("text", flat=True))


def strip_brackets(rows):
    return sorted(row.replace("[", "").replace("]", "") for row in rows)


@pytest.fixture
def study():
    new_study = make_study(count=0)
    upload_sheet(new_study, ROWS, preview=imports.PreviewMode.NEVER)
    return new_study


@pytest.mark.parametrize("is_launched", [False, True])
@pytest.mark.parametrize("file_name", ["animals.csv", "animals-v2.csv"])
def test_a_corrected_sheet_is_applied_once(study, file_name, is_launched):
    if is_launched:
        make_batch(study)
    preview = upload_sheet(study, CORRECTED_ROWS, file_name)

    assert (preview.new_count, len(preview.changes), preview.unchanged_count) == (1, 1, 2)
    assert list_texts(study) == strip_brackets(ROWS)
    apply_preview(study, preview)
    assert list_texts(study) == strip_brackets(CORRECTED_ROWS)
    assert list_texts(study, "withdrawn") == strip_brackets(ROWS[:is_launched])
    assert len({item.sentence for item in study.items.all()}) == study.items.count()
    with pytest.raises(StaleRequestError):
        apply_preview(study, preview)
    assert upload_sheet(study, CORRECTED_ROWS, file_name).unchanged_count == 4


@pytest.mark.parametrize("seed", range(4))
def test_edited_rows_are_paired_despite_insertions_deletions_and_reordering(seed):
    rng, study = random.Random(seed), make_study(count=0)

    def build_row():
        return "[They] " + " ".join("".join(rng.choices("abcdefghij", k=5)) for _ in range(6))

    old_rows = [build_row() for _ in range(40)]
    upload_sheet(study, old_rows, preview=imports.PreviewMode.NEVER)
    corrections = {row: row[:-1] + "z" for row in rng.sample(old_rows[4:], 6)}
    new_rows = [corrections.get(row, row) for row in old_rows[4:]]
    for _ in range(3):
        new_rows.insert(rng.randrange(1, len(new_rows)), build_row())
    if seed % 2:
        rng.shuffle(new_rows)

    preview = upload_sheet(study, new_rows, "renamed.csv")

    assert (preview.new_count, preview.unchanged_count) == (3, 30)
    assert {(old.text[4:], new.text[4:]) for old, new in preview.changes} == {
        (old_row[6:], new_row[6:]) for old_row, new_row in corrections.items()
    }


def test_similar_stimuli_in_an_unrelated_sheet_are_new(study):
    assert upload_sheet(study, ["[Bees] danced in the hive."], "past.csv").new_count == 1


def test_changed_rows_can_be_added_as_new(study):
    apply_preview(study, upload_sheet(study, CORRECTED_ROWS), as_new=True)
    assert list_texts(study) == strip_brackets({*ROWS, *CORRECTED_ROWS})


def test_a_preview_is_rejected_once_its_item_is_launched(study):
    preview = upload_sheet(study, CORRECTED_ROWS)
    make_batch(study)
    with pytest.raises(StaleRequestError, match="launched after the preview"):
        apply_preview(study, preview)
    assert list_texts(study) == strip_brackets(ROWS)


def test_a_row_with_an_id_corrects_the_latest_version_of_its_item(tmp_path):
    study, sheet_path = make_study(count=0), tmp_path / "sheet.csv"
    for text in ("[Owls] hnut.", "[Owls] hunt.", "[Bats] fly."):
        sheet_path.write_text(f"item,text\nowl,{text}\n")
        parsed_items = imports.read_item_files([sheet_path], study.protocol).items
        diff = diffs.compare_items(study, parsed_items, "sheet.csv")
        apply_preview(study, item_uploads.store_preview(study, diff))
        make_batch(study)
    assert list(study.items.order_by("pk").values_list("key", "purpose")) == [
        ("owl", "withdrawn"),
        ("owl~2", "withdrawn"),
        ("owl~3", "task"),
    ]


def test_editing_a_parsed_item_drops_its_parse_only_with_its_text():
    study = make_study(count=1)
    assert item_edits.edit_item(study, "s1:3", {"split": "Dev"}, "ada").root == 3
    item_edits.edit_item(study, "s1:3", {"text": "[Dogs] bark."}, "ada")
    item = study.items.get()
    assert (item.marks, item.root, item.split) == ([[0, 4, "argument"]], None, "dev")
    for cell_values, message in (({"text": "Dogs."}, "no argument"), ({"tag": ""}, "edited")):
        with pytest.raises(InputError, match=message):
            item_edits.edit_item(study, "s1:3", cell_values, "ada")


@pytest.mark.parametrize(
    ("kind", "source"),
    [("pair", "[Owls] {hunt}."), ("predicate", "[[Pick]] {it} [[up]] [sic].")],
)
def test_the_editable_text_round_trips(kind, source):
    item_type = ITEM_TYPES[kind]
    assert format_sheet_text(item_type, *parse_sheet_text(item_type, source)) == source


def test_a_removal_is_rejected_if_its_selection_has_changed(study):
    with pytest.raises(StaleRequestError, match="now has 2 items"):
        item_edits.remove_items(study, ItemFilter(containing="ee"), "ada", expected_count=1)


def test_the_dashboard_corrects_items(study):
    client = sign_in_user("ada", study, Role.OWNER)

    def post_form(url_name, *url_arguments, query="", **form_data):
        url = build_url(url_name, study, *url_arguments) + query
        return client.post(url, form_data, follow=True)

    post_form("add_items", action="upload", sources=[build_sheet(CORRECTED_ROWS)])
    run_jobs()
    response = client.get(build_url("add_items", study))
    assert "1 new, 1 changed, 2 unchanged" in response.text
    post_form("confirm_preview", action="apply", preview=response.context["preview"].id)
    run_jobs()
    response = post_form("edit_selection", action="edit", find="dig", replacement="run")
    post_form("confirm_preview", action="apply", preview=response.context["preview"].id)
    post_form("edit_selection", query="?containing=cats", action="remove", item_count=1)
    run_jobs()
    bee_item, owl_item = (study.items.get(text__startswith=word) for word in ("Bees", "Owls"))
    assert "is removed" in post_form("item_action", bee_item.pk, action="remove").text
    assert list_texts(study) == ["Foxes run.", "Owls hunt at night."]
    launch_url = build_url("launch", study)
    assert client.get(launch_url, {"item_ids": owl_item.key}).context["summary"].item_count == 1
    assert "no item with the id" in client.get(launch_url, {"item_ids": "none"}).text

    make_batch(study)
    assert "Withdrew 1 item." in post_form("item_action", owl_item.pk, action="withdraw").text
    item_rows = client.get(build_url("items", study), {"state": "withdrawn"}).context["rows"]
    assert [row["item"] for row in item_rows] == [owl_item]
    assert "Restored 1 item." in post_form("item_action", owl_item.pk, action="restore").text
    response = post_form("edit_item", owl_item.pk, column_text="[Owls] hoot.")
    assert "confirm that you want to replace it" in response.text
    post_form("edit_item", owl_item.pk, column_text="[Owls] hoot.", launched="true")
    assert list_texts(study) == ["Foxes run.", "Owls hoot."]


def test_the_api_corrects_items(study):
    api = ApiClient("ada", study, Role.OWNER)
    for upload_options in ({}, {"preview": True}):
        upload_data = {"files": [build_sheet(CORRECTED_ROWS)]} | upload_options
        job_id = api.client.post(f"{api.root}items/", upload_data).json()["id"]
        run_jobs()
        assert api.get(f"jobs/{job_id}/")["state"] == ("done" if upload_options else "failed")
    preview = api.get("items/preview/")["preview"]
    [change] = preview["changed"]
    assert change["new"]["text"] == "Owls hunt at night."
    assert api.send("items/preview/confirm/", id=preview["id"])["changed"] == 1
    run_jobs()
    preview = api.send("items/bulk-edit/", where={}, split="dev")
    api.send("items/preview/discard/", 204, id=preview["id"])
    assert api.get("items/preview/") == {"preview": None}
    api.send("items/remove/", 202, where={"containing": "ee"}, count=2)
    run_jobs()
    assert list_texts(study) == ["Foxes dig.", "Owls hunt at night."]

    item_key = change["item"]
    api.send("batches/", 201, batch=1, where={"item": [item_key]})
    assert study.items.get(batch__number=1).key == item_key
    assert "already launched" in api.get_error("items/remove/", where={"item": [item_key]})
    assert "where.lemma" in api.get_error("items/remove/", where={"lemma": []})
    assert api.send("items/withdraw/", items=[item_key])["closed_batches"] == [1]
    assert [row["item"] for row in api.list_rows("items/", purpose="withdrawn")] == [item_key]
    assert api.send("items/restore/", items=[item_key])["slots"] == 3
    new_item = api.send("items/edit/", item=item_key, text="[Owls] hoot.", replace=True)
    assert (new_item["item"], new_item["batch"]) == (f"{item_key}~3", None)  # ~2 is the new row.


def test_the_command_line_corrects_items(study, tmp_path, monkeypatch):
    for command_module in (batches, item_commands):
        monkeypatch.setattr(command_module, "open_site", lambda: None)

    def run_command(*arguments, exit_code=0):
        result = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    sheet_path, item_key = tmp_path / "fixed.csv", "animals.csv sent_1"
    sheet_path.write_bytes(build_sheet(CORRECTED_ROWS).read())
    launch_arguments = "launch", "--name", "Pilot", "--protocol", "genericity-argument"
    assert "crowdsem items upload" in run_command(*launch_arguments, sheet_path, exit_code=1)
    assert "1 new, 1 changed" in run_command("items", "upload", "Pilot", sheet_path, exit_code=1)
    run_command("items", "upload", "Pilot", sheet_path, "--yes")
    run_command("items", "bulk-edit", "Pilot", "--find", "dig", "--replacement", "run", "--yes")
    run_command("items", "remove", "Pilot", "--containing", "ee", "--yes")
    assert "1 item in 1 HIT" in run_command(*launch_arguments, "--item", item_key)
    assert "Withdrew 1 item." in run_command("withdraw", "Pilot", item_key)
    assert "Restored 1 item." in run_command("withdraw", "Pilot", item_key, "--undo")
    run_command("items", "edit", "Pilot", item_key, "text=[Owls] hoot.", "--replace")
    assert list_texts(study) == ["Foxes run.", "Owls hoot."]


def test_an_edit_after_the_quote_requires_a_new_confirmation(study):
    request, item_key = LaunchRequest(), study.items.earliest("pk").key
    for text in ("[Owls] hunt at night.", "[Owls] sleep at noon."):
        fingerprint = quotes.quote_launch(study, request).fingerprint
        item_edits.edit_item(study, item_key, {"text": text}, "ada")
        with pytest.raises(QuoteChangedError):
            lifecycle.launch_batch(study, request, "ada", fingerprint=fingerprint)
    fingerprint = quotes.quote_launch(study, request).fingerprint
    assert lifecycle.launch_batch(study, request, "ada", fingerprint=fingerprint).item_count == 3


def test_a_new_split_of_launched_items_is_reported_as_ignored(study):
    make_batch(study)
    preview = upload_sheet(study, ROWS, "animals-dev.csv", imports.PreviewMode.IF_CHANGED)

    assert (preview.unchanged_count, preview.ignored_count, preview.changes) == (0, 3, [])
    apply_preview(study, preview)
    assert set(study.items.values_list("split", "purpose")) == {("", "task")}


def test_an_edit_cannot_copy_a_control_item(study):
    owl_item, bee_item, _ = study.items.order_by("pk")
    study.items.filter(pk=bee_item.pk).update(purpose="practice")

    with pytest.raises(InputError, match="the same as the practice item"):
        item_edits.edit_item(study, owl_item.key, {"text": ROWS[1]}, "ada")
    with pytest.raises(InputError, match="the same as the practice item"):
        item_edits.build_bulk_edit(study, ItemFilter(), ROWS[0], ROWS[1])

    item_edits.edit_item(study, owl_item.key, {"text": "Bees dance in the [hive]."}, "ada")


def test_an_edit_cannot_copy_an_earlier_version(study):
    make_batch(study)
    item_key = study.items.order_by("pk").first().key
    cell_values = {"text": CORRECTED_ROWS[1]}
    replacement = item_edits.edit_item(study, item_key, cell_values, "ada", may_replace=True)

    with pytest.raises(InputError, match=f"its earlier version '{item_key}'; restore"):
        item_edits.edit_item(study, replacement.key, {"text": ROWS[0]}, "ada")


def test_a_replaced_item_links_to_its_replacement(study):
    make_batch(study)
    item, client = study.items.order_by("pk").first(), sign_in_user("ada", study, Role.EDITOR)
    cell_values = {"text": CORRECTED_ROWS[1]}
    replacement = item_edits.edit_item(study, item.key, cell_values, "ada", may_replace=True)
    item_url = build_url("item", study, item.pk)

    withdrawn_html = client.get(item_url).text
    client.post(build_url("item_action", study, item.pk), {"action": "restore"})

    assert build_url("item", study, replacement.pk) in withdrawn_html
    assert build_url("edit_item", study, item.pk) not in withdrawn_html
    assert "Both versions" not in withdrawn_html
    assert "Both versions" in client.get(item_url).text


@pytest.mark.parametrize("is_launched", [False, True])
def test_a_stale_preview_can_only_be_discarded(study, is_launched):
    client, page_url = sign_in_user("ada", study, Role.EDITOR), build_url("add_items", study)
    upload_sheet(study, CORRECTED_ROWS)
    assert 'value="apply"' in client.get(page_url).text
    if is_launched:
        make_batch(study)
    else:
        item_edits.remove_items(study, ItemFilter(containing="Cats"), "bo", inline=True)

    page_html = client.get(page_url).text

    assert 'value="apply"' not in page_html
    assert 'value="discard"' in page_html
    assert "This preview is out of date" in page_html
