"""Readers and writers for each file format. `registry` lists them all."""
