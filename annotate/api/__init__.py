"""The REST API: Django REST Framework viewsets over the services that the dashboard uses."""
