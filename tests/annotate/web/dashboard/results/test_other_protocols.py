from annotate.models.studies import Role
from annotate.services.batches import lifecycle
from annotate.services.batches.requests import LaunchRequest, TopUp
from annotate.services.results import analyses, storage
from tests.support.dashboard import build_url, sign_in_user
from tests.support.results import ONE_QUESTION_PROTOCOL, fill_batch, read_export_rows
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

MIXED_PROTOCOL = f"""{ONE_QUESTION_PROTOCOL}
[[questions]]
key = "realm"
text = "Where does {{argument}} live?"
scale = "realms"
when = {{ alive = ["true"] }}

[[questions]]
key = "size"
text = "How large is {{argument}}?"
scale = "sizes"

[scales.realms]
type = "choice"
categories = {{ land = "on land", sea = "in the sea" }}

[scales.sizes]
type = "rating"
first = -1
labels = ["small", "middling", "large"]
not_applicable = "It has no size."
"""


def test_choices_ratings_and_conditions_work_on_every_page_and_in_a_top_up(db):
    study = make_study(MIXED_PROTOCOL, 20)
    fill_batch(study, redundancy=2)
    assert {row["property"] for row in read_export_rows(study, "labels")} == set(
        storage.list_label_names(study)
    )
    request = LaunchRequest(redundancy=1, top_up=TopUp(5, "realm:sea"))
    lifecycle.launch_batch(study, request, "tester")
    complete_hits(start_worker_session(study))
    run_jobs()
    viewer_client = sign_in_user("vi", study, Role.VIEWER)

    assert analyses.get_analysis_status(study).job is None
    response = viewer_client.get(build_url("agreement", study))
    property_rows = response.context["property_rows"]
    assert {row["reliability"].name for row in property_rows} == {"alive", "realm", "size"}
    for row in property_rows:
        assert viewer_client.get(row["url"]).context["rows"]
    assert (
        "excluded from agreement"
        in viewer_client.get(build_url("agreement", study), {"batch": 2}).text
    )
    assert len(viewer_client.get(build_url("annotators", study), {"batch": 2}).context["page"]) == 1
    item_pages_html = "".join(
        viewer_client.get(build_url("item", study, item.pk)).text for item in study.items.all()
    )
    assert all(text in item_pages_html for text in ("not asked", "N/A", "realm:sea", "Top-up"))


def test_the_table_of_an_item_with_many_properties_is_transposed(db):
    study = make_study("protoroles", 1)
    make_batch(study)
    complete_hits(start_worker_session(study))
    complete_hits(start_worker_session(study))
    item = study.items.get()

    response = sign_in_user("vi", study, Role.VIEWER).get(build_url("item", study, item.pk))

    cells = dict(response.context["transposed_rows"])["volition"]
    responses = item.responses.filter(property="volition").order_by("pk")
    assert [cell_value for cell_value, _ in cells] == [
        stored_response.response for stored_response in responses
    ]
    assert response.text.count('class="answer') == 2 * len(study.protocol.properties)
