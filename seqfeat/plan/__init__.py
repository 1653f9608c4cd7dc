"""This package checks a job against its files' schemas, and sizes and divides the work."""
