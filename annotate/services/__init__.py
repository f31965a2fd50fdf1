"""The services that perform every state change, grouped by subject. Each function manages its own
transaction.
"""
