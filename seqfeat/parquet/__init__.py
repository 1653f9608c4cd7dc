"""This package reads and writes Parquet: its footer, its pages, and the Thrift that describes them."""
