from django.core.handlers.wsgi import WSGIHandler
from django.urls import get_resolver

from annotate.site import load_django

load_django()
application = WSGIHandler()
get_resolver().url_patterns  # noqa: B018 (imports the views once, before the server forks)
