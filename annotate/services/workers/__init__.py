"""Enrollment and quality control: invitations, screening, control items, lists and flags."""
