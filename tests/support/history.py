"""These helpers run `seqfeat pool` on a small log of events."""

import numpy as np

from tests.support.files import save

HOUR, DAY = 3600, 86_400
EVENTS = ("--events", "events.parquet", "--by", "user", "--time", "t")


def summed(cli, rows, events, *flags):
    """Pools events in which event i has the value 2^i, so that a sum shows which events were taken."""
    save(
        "events.parquet", {"user": [1] * len(events["t"]), "x": 2.0 ** np.arange(len(events["t"])), **events}
    )
    return cli.pool({"user": [1] * len(rows["t"]), **rows}, *EVENTS, "-c", "x", *flags)
