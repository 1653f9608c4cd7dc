"""A GPU whose memory is too small for the job. Arrays stay on the host, and visit the card in steps.

The same kernels add the same numbers in the same order, so no bit of a result changes.
"""
