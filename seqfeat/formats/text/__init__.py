"""This package reads delimited text and JSON Lines, and parses the numbers and lists in their cells."""
