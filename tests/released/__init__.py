"""These tests hold later code to what seqfeat 0.4.0 released.

They use only the public interface: the names in `seqfeat.__all__`, the command line, and files on disk. A
later release may add flags, choices, keys, optional arguments and fields, but may not remove or change any.
So when one of these tests fails, mend the code, and leave the stored files in `tests/data/released/` alone.
`make.py` shows how those files were made.
"""
