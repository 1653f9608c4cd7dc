"""This package reads and writes file formats. `registry` lists them all, and `detect` recognises them."""
