import re
from dataclasses import replace

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from annotate.models.studies import Membership, Role
from annotate.services.items import add_items
from annotate.services.results import explorations
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.results import (
    ONE_QUESTION_PROTOCOL,
    disable_figures,
    fill_batch,
    parse_csv_rows,
    read_export_rows,
)
from tests.support.studies import (
    build_items,
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

RATED_PAIRS_PROTOCOL = (
    ONE_QUESTION_PROTOCOL.replace('kind = "argument"', 'kind = "pair"')
    .replace('type = "binary"', 'type = "rating"')
    .replace("confidence = {}", 'labels = ["no", "", "maybe", "", "yes"]')
)


@pytest.fixture(autouse=True)
def _disabled_figures(db, monkeypatch):
    disable_figures(monkeypatch)


def fill_and_analyze(study, redundancy=1):
    fill_batch(study, redundancy)
    run_jobs()
    return study


def create_pairs_study(item_count):
    study = make_study(RATED_PAIRS_PROTOCOL, 0)
    items = [
        replace(
            item,
            attributes=frozendict(argument_root=2 + index % 2 * 3),
            function=("subj", "obj")[index % 2],
        )
        for index, item in enumerate(build_items(item_count))
    ]
    add_items(study, items)
    return fill_and_analyze(study)


def submit_exploration(client, study, exploration_kind, table_csv=None, **form_fields):
    upload_fields = (
        {"table": SimpleUploadedFile("table.csv", table_csv.encode())} if table_csv else {}
    )
    response = client.post(
        build_url("explore", study), {"kind": exploration_kind, **upload_fields, **form_fields}
    )
    run_jobs()
    return client.get(response.url) if response.status_code == 302 else response


def test_the_api_runs_an_exploration_and_returns_its_tables():
    api_client = ApiClient("ed", create_pairs_study(4), Role.EDITOR)
    table_file = SimpleUploadedFile("roles.csv", b"item,role\ns1:3,Agent\ns2:3,Theme\n")

    def get_roles_exploration():
        return {row["kind"]: row for row in api_client.get("explorations/")["results"]}["roles"]

    assert "needs a table" in api_client.get_error("explorations/", kind="roles")
    api_client.upload("explorations/", kind="roles", table=table_file)
    assert get_roles_exploration()["busy"]
    run_jobs()

    exploration = get_roles_exploration()
    assert (exploration["busy"], exploration["problem"]) == (False, None)
    assert "Agent" in str(exploration["sections"][0]["tables"])
    assert b"alpha" in api_client.get("tables/agreement/")


def test_a_table_of_roles_gives_the_mean_for_each_role():
    study = create_pairs_study(20)
    editor_client = sign_in_user("ed", study, Role.EDITOR)
    assert (
        "table.csv"
        in submit_exploration(editor_client, study, "roles", "verb;part\nbark;Agent\n").text
    )

    page_html = submit_exploration(
        editor_client, study, "roles", "function,role\nsubj,<i>Agent</i>\nobj,Theme\n"
    ).text

    assert "failed" not in page_html
    assert "&lt;i&gt;Agent" in page_html
    table_csv = (
        editor_client.get(build_url("table", study, "role-means") + "?explored").getvalue().decode()
    )
    object_ratings = [
        int(row["response"]) for row in read_export_rows(study, "long") if row["function"] == "obj"
    ]
    means_by_role = {row["Role"]: float(row["alive"]) for row in parse_csv_rows(table_csv)}
    assert means_by_role["Theme"] == pytest.approx(sum(object_ratings) / 10)
    assert (
        "Alignment with roles" in editor_client.get(build_url("report", study)).getvalue().decode()
    )

    add_items(study, build_items(1, first=99))
    make_batch(study)
    complete_hits(start_worker_session(study))
    assert "Run it again" in editor_client.get(build_url("explore", study)).text


def test_labelers_run_on_request_where_they_apply():
    study = create_pairs_study(120)
    editor_client = sign_in_user("ed", study, Role.EDITOR)
    assert (
        sign_in_user("vi", study, Role.VIEWER).post(build_url("explore", study)).status_code == 403
    )

    submit_exploration(editor_client, study, "labelers")

    [exploration_result] = explorations.list_exploration_results(study)
    assert [section.key for section in exploration_result.sections] == ["labelers"]


def test_predictions_run_on_request_and_are_added_to_the_report():
    study = fill_and_analyze(make_study(ONE_QUESTION_PROTOCOL, 200))
    editor_client = sign_in_user("ed", study, Role.EDITOR)

    page_html = submit_exploration(editor_client, study, "prediction").text

    assert "The items are 160 train, 20 dev, 20 test" in page_html
    assert "crowdsem model train" in page_html
    table_csv = (
        editor_client.get(build_url("table", study, "prediction-scores") + "?explored")
        .getvalue()
        .decode()
    )
    assert [(row["Property"], row["Items"]) for row in parse_csv_rows(table_csv)] == [
        ("alive", "20")
    ]
    assert (
        "alive, ρ = "
        in editor_client.get(build_url("figure", study, "predictions") + "?explored").text
    )
    assert (
        "Predicted against true labels"
        in editor_client.get(build_url("report", study)).getvalue().decode()
    )


def test_an_inapplicable_exploration_is_not_enqueued():
    study = fill_and_analyze(make_study(ONE_QUESTION_PROTOCOL, 10))

    response = submit_exploration(sign_in_user("ed", study, Role.EDITOR), study, "labelers")

    assert [exploration["kind"] for exploration in response.context["explorations"]] == [
        "categories"
    ]
    assert not study.jobs.filter(kind=explorations.EXPLORE_JOB_KIND).exists()


def test_a_comparison_with_another_study_is_visible_only_to_members_of_both():
    study = fill_and_analyze(make_study(ONE_QUESTION_PROTOCOL, 40))
    other_study = fill_and_analyze(make_study(ONE_QUESTION_PROTOCOL, 40, name="Secret"))
    editor_client, viewer_client = (
        sign_in_user("ed", study, Role.EDITOR),
        sign_in_user("vi", study, Role.VIEWER),
    )
    category_lines = [
        f"{row['item']},{float(row['label']) > 0}\n"
        for row in read_export_rows(other_study, "labels")
    ]
    table_csv = "".join(["item,category\n", *category_lines])
    assert (
        "Select a valid choice"
        in submit_exploration(
            editor_client, study, "categories", table_csv, other=other_study.key
        ).text
    )
    Membership.objects.create(study=other_study, user=editor_client.user, role=Role.VIEWER)

    page_html = submit_exploration(
        editor_client, study, "categories", table_csv, other=other_study.key
    ).text

    assert int(re.search(r"predict the category of (\d+)% of 40 items", page_html)[1]) >= 85
    figure_url = build_url("figure", study, "category-means") + "?explored"
    assert "Secret" in editor_client.get(figure_url).text
    assert viewer_client.get(figure_url).status_code == 404
    for url_name in ("explore", "report"):
        assert (
            "predict the category of"
            not in viewer_client.get(build_url(url_name, study)).getvalue().decode()
        )
