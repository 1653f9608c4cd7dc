"""These tests cover the Python API."""
