"""These tests cover object stores and the limits on what a file may declare."""
