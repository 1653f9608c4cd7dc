"""These tests cover job files and the settings that change them."""
