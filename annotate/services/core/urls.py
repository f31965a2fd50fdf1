"""The public URLs of workers' links, and the id by which a site recognizes its own URL."""

from django.conf import settings
from django.utils.crypto import salted_hmac


def compute_site_id() -> str:
    """Return the id that /health reports, which distinguishes sites that share a URL."""
    return salted_hmac("site id", "", algorithm="sha1").hexdigest()[:16]


# Workers keep these links, so their format must never change.


def build_join_url(token: str) -> str:
    """Return the absolute URL of the open link whose token is `token`."""
    return f"{settings.PUBLIC_URL}/join/{token}/"


def build_session_path(token: str) -> str:
    """Return the URL path of the worker session whose token is `token`."""
    return f"/w/{token}/"


def build_session_url(token: str) -> str:
    """Return the absolute URL of the worker session whose token is `token`."""
    return f"{settings.PUBLIC_URL}{build_session_path(token)}"
