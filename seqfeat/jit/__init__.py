"""Machine code: compiled once, kept on disk, and loaded without its compiler."""
