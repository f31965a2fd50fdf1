"""Helpers that access the dashboard through Django's test client."""

from django.contrib.auth.models import User
from django.test import Client
from django.urls import reverse

from annotate.models.studies import Membership


def sign_in_user(username, study=None, role=None, **user_fields):
    """Return a client signed in as `username`, with the account in its `user` attribute.

    A missing account is created with `user_fields`. With `role`, the user joins `study`.
    """
    client = Client()
    client.user = User.objects.get_or_create(username=username, defaults=user_fields)[0]
    client.force_login(client.user, "django.contrib.auth.backends.ModelBackend")
    if role:
        Membership.objects.create(study=study, user=client.user, role=role)
    return client


def build_url(url_name, study=None, *url_arguments):
    """Return the path of the dashboard URL `url_name`, with the key of `study` and `arguments`."""
    return reverse(f"dashboard:{url_name}", args=[study.key, *url_arguments] if study else [])
