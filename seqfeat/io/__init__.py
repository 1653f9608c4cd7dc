"""Readers of rows and tables, and writers of results."""
