"""Rows in chunks, through many threads, back into order, within a memory budget."""
