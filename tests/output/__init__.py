"""These tests cover how results are written, committed and resumed."""
