"""This package writes outputs, and shows them to readers only once they are complete."""
