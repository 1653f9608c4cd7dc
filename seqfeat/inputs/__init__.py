"""This package opens a job's inputs as datasets, tables and edge lists, whatever their format."""
