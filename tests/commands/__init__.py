"""These tests cover the commands and what they print."""
