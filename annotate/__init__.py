"""The Django project and app: studies, workers, marketplaces and payments."""
