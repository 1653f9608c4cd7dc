"""These tests cover how data sets, columns, tables and edges are read and filtered."""
