"""The `ctr` job without seqfeat. Each script takes ROWS TABLE OUTPUT DEVICE."""
