"""Recruiting and paying: launches, marketplaces, the budget and the ledger."""
