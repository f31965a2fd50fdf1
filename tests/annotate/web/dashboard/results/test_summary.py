"""The verdict and the next steps of the Agreement tab."""

import pytest

from annotate.models.quality import Assessment
from annotate.models.studies import Role
from annotate.services.workers.moderation import exclude_worker
from tests.support.agreement import collect_judgments
from tests.support.dashboard import build_url, sign_in_user
from tests.support.results import ONE_QUESTION_PROTOCOL, disable_figures
from tests.support.studies import make_study

pytestmark = pytest.mark.django_db


@pytest.fixture
def study(monkeypatch):
    disable_figures(monkeypatch)
    return make_study(ONE_QUESTION_PROTOCOL, 100)


@pytest.fixture
def editor_client(study):
    return sign_in_user("ed", study, Role.EDITOR)


def get_steps(client, study, **query):
    steps = client.get(build_url("agreement", study), query).context["steps"]
    return {step.title: step for step in steps}


@pytest.mark.parametrize(
    ("accuracies", "expected_headline", "expected_titles"),
    [
        ([0.95] * 3, "These labels are reliable", []),
        ([0.7] * 3, "These labels allow only tentative conclusions", ["Top up 100 items"]),
        ([0.2] * 3, "These labels are not reliable yet", ["Reword a question"]),
        ([0.95], "The reliability of these labels is unknown", ["Collect a second judgment"]),
    ],
)
def test_the_verdict_and_the_steps_follow_from_the_data(
    study, editor_client, accuracies, expected_headline, expected_titles
):
    collect_judgments(study, accuracies)
    Assessment.objects.update(flag_count=0)

    response = editor_client.get(build_url("agreement", study))

    assert f"<h3>{expected_headline}</h3>" in response.text
    assert [step.title for step in response.context["steps"]] == expected_titles
    viewer_html = sign_in_user("vi", study, Role.VIEWER).get(build_url("agreement", study)).text
    for step in response.context["steps"]:
        assert editor_client.get(step.url).status_code == 200
        assert f">{step.title}</a>" in response.text
        assert f"<strong>{step.title}</strong>" in viewer_html


def test_the_top_up_is_filled_in_and_a_batch_is_extended_instead(study, editor_client):
    collect_judgments(study, [0.7] * 3)
    [row] = editor_client.get(build_url("agreement", study)).context["property_rows"]
    extra_count = row["reliability"].required_judgments - 3

    launch_response = editor_client.get(get_steps(editor_client, study)["Top up 100 items"].url)

    assert launch_response.context["summary"].judgment_count == 100 * extra_count
    extension_url = get_steps(editor_client, study, batch=1)["Extend batch 1"].url
    assert editor_client.get(extension_url).context["form"].cleaned_data == {"extra": extra_count}


def test_a_flagged_worker_is_reviewed_and_then_their_judgments_are_replaced(study, editor_client):
    collect_judgments(study, [0.95, 0.95, 0.95, 0])
    # The other workers are flagged only because the test submits instantly.
    Assessment.objects.filter(worker__number__lt=4).update(flag_count=0)
    step = get_steps(editor_client, study)["Review 1 flagged worker"]
    assert "w0004" in step.reason
    [worker] = editor_client.get(step.url).context["page"]

    exclude_worker(worker, "Random answers", "ed")

    steps = get_steps(editor_client, study)
    assert "Review 1 flagged worker" not in steps
    assert editor_client.get(steps["Replace 100 missing judgments"].url).status_code == 200
