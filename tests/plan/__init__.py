"""These tests cover how a job is checked and divided before it runs."""
