"""The HTML views. Each view loads an object, calls a service and returns a response."""
