"""The commands. They import the engine only when they run, to keep `--help` quick."""
