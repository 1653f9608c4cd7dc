"""Where output goes, and how it appears only once it is complete."""
