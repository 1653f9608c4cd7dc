"""Typed text: its encodings, dialects, headers, numbers and lists."""
