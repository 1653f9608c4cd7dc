"""A decoder for Parquet's commonest large columns, numbers and lists of them, faster than pyarrow's.

It never reports an error. Whatever it does not know or trust, it leaves to pyarrow.
"""
