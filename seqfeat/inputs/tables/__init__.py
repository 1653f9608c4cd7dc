"""This package opens embedding tables, and chooses their keys and vectors."""
