"""How results are laid out in a file."""
