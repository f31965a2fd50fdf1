"""The researcher dashboard: views that require authentication."""
