"""This module finds the kernels and the samples that ship with the package."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """Return the path of `folder`, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
