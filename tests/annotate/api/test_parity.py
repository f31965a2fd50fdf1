"""The API can make every change that the dashboard can, through the same service and role."""

from collections import defaultdict

from annotate.services import accounts, privacy, studies
from annotate.services.payments import bonuses, budget
from annotate.services.privacy import bundle
from annotate.services.results import exports
from annotate.services.workers import enrollment
from annotate.web.dashboard import batches
from tests.support import service_calls
from tests.support.routes import list_routes
from tests.system.test_access import NOBODY, OWNER, RULES

SIGN_IN_ROUTES = {
    f"dashboard:{url_name}"
    for url_name in ("login", "logout", "enter", "password", "set_password", "first_account")
}
# These accept a POST, and store nothing.
STATELESS_ROUTES = {"dashboard:check_protocol"}
# The API calls each key through its value.
FACADES = {
    budget.set_budget: studies.update_study,
    bundle.request_bundle: privacy.request_export,
    exports.find_download: privacy.find_export,
    exports.request_download: privacy.request_export,
}
# The views require the owner role for these, which is more than their routes' rules state.
OWNER_ONLY_ACTIONS = {bonuses.pay_timed_out_submissions, accounts.change_member_role}


def map_services_by_route(namespace):
    return {
        route.name: service_calls.list_view_services(route.view)
        for route in list_routes()
        if route.name.startswith(f"{namespace}:") and route.name not in SIGN_IN_ROUTES
    }


def list_missing_services():
    """Return (route name, service name) for each dashboard action that the API lacks."""
    api_services = set().union(*map_services_by_route("api").values())
    return sorted(
        (route_name, service.__name__)
        for route_name, services in map_services_by_route("dashboard").items()
        for service in services
        if FACADES.get(service, service) not in api_services
    )


def map_lowest_role_by_service(namespace):
    roles_by_service = defaultdict(list)
    for route_name, services in map_services_by_route(namespace).items():
        if (write_role := RULES.get(route_name, (NOBODY, NOBODY))[1]) is not NOBODY:
            for service in services:
                roles_by_service[service].append(write_role)
    return {service: min(roles) for service, roles in roles_by_service.items()}


def test_the_api_calls_every_service_that_the_dashboard_calls():
    assert list_missing_services() == []
    for service, facade in FACADES.items():
        assert service in service_calls.list_called_definitions(facade)


def test_every_state_changing_dashboard_route_calls_a_service():
    services_by_route = map_services_by_route("dashboard")
    post_routes = {name for name, (_, write_role) in RULES.items() if write_role is not NOBODY}

    assert {
        route_name
        for route_name, services in services_by_route.items()
        if route_name in post_routes and not services
    } == STATELESS_ROUTES
    assert services_by_route["dashboard:tokens"] == {accounts.create_api_token}


def test_each_service_requires_the_same_role_in_both():
    dashboard_roles, api_roles = map(map_lowest_role_by_service, ("dashboard", "api"))
    dashboard_roles |= dict.fromkeys(OWNER_ONLY_ACTIONS, OWNER)
    # `update_study` stores every setting, and its view requires the owner role for the budget.
    del dashboard_roles[budget.set_budget]
    # These run in a GET, whose roles tests/system/test_access.py checks.
    del dashboard_roles[exports.find_download], dashboard_roles[exports.log_disclosure]

    assert len(dashboard_roles) > 40
    assert not [
        service.__name__
        for service, role in dashboard_roles.items()
        if api_roles.get(FACADES.get(service, service)) != role
    ]


def test_a_new_action_of_an_existing_route_is_detected(monkeypatch):
    monkeypatch.setitem(batches.BATCH_ACTIONS, "invite", (enrollment.ensure_invitations, ""))

    assert ("dashboard:change_batch", "ensure_invitations") in list_missing_services()
