"""Opens embedding tables, and chooses their keys and vectors."""
