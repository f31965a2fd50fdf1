"""Batch services. A `LaunchRequest` is planned, then quoted, then launched."""
