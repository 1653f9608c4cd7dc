"""This package says what each operation means, on either back end."""
