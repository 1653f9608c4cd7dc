"""A back end decodes rows, reduces segments and groups by key, on the CPU or on a GPU."""
