"""Prepared objects: one-time work, kept for as long as it gives the right answer."""
