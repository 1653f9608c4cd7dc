"""Checks a job against its files' schemas, and decides what to read and write, before any work starts."""
