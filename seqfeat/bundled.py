"""Where the kernels and samples are."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """A wheel holds `folder` inside the package; a checkout holds it beside the package."""
    package = Path(__file__).resolve().parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
