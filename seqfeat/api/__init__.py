"""The public Python names, which `seqfeat` hands out."""
