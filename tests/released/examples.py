"""These examples give each key of a job, and so each flag, values that the release accepted."""

# These are the keys that each section cannot do without.
REQUIRED = {
    "top": {},
    "table": {"path": "table.npy"},
    "table.graph": {"edges": "edges.csv"},
    "pool": {"column": "ids"},
    "embed": {"column": "ids", "table": "table.npy"},
    "arith": {"x": "a", "y": "b", "operation": "add"},
    "graph": {"edges": "edges.csv"},
    "embed-grad": {"column": "ids", "grad": "g", "table": "table.npy"},
    "graph-grad": {"edges": "edges.csv", "grad": "g"},
}

# A key that is not here and has no choices takes any text, such as a column's name or a path.
_VALUES = {
    "count dedupe fsync last_hop overwrite pad quiet resume self_loops undirected write": [True, False],
    "cvm_offset out_size": [0, 3],
    "dim hops last threads workers": [1, 3],
    "padding_idx start_index": [-1, 0, 3],
    "empty pad_value": [-1, 0.5, float("nan")],
    "memory gpu_memory": ["512MB", "1.5GiB", "2g", 1 << 30],
    "where table_where event_where": ["a >= 1", "a not in x,y", "a is null"],
    "align gap half_life window": ["1ns", "1us", "1ms", "1s", "1h30m", "1.5d", "1w"],
    "cluster": ["local"],
    "list_separator": ["|", "none"],
    "output": ["out", "out.parquet", "out.arrow", "out.npy"],
    "report": ["report.json"],
    "shard": ["0/1", "3/4"],
    "version": [1],
}

_TIMES = {"times": "times", "time": "time"}
_EVENTS = {"events": "events.csv", "by": "user", "time": "time"}

# These keys, and these reducers, are accepted only beside certain other keys.
_NEEDS = {
    "align gap half_life recency time time_unit times window": _TIMES,
    "by event_by event_header event_time event_where events": _EVENTS,
    "key normalize padding_idx start_index table_header table_where tensor vector": {"table": "table.npy"},
    "matches sim_max sim_mean target": {"table": "table.npy", "target": "item", "reduce": "matches"},
    "cvm_offset": {"cvm": "drop"},
    "edge_grad edge_op": {"edge_value": "weight"},
    "grad_key out_size": {"grad_file": "grad.npy"},
    "pad": {"last": 2},
    "receiver_key": {"receivers": "users.parquet"},
    "workers": {"cluster": "local"},
}


def _look_up(groups, name, otherwise):
    return next((value for names, value in groups.items() if name in names.split()), otherwise)


def examples(section, known, key, choices):
    """Yields a section's keys once for each value of `key`. `known` holds the keys that the section takes."""
    for value in choices or _look_up(_VALUES, key, ["text"]):
        needs = _look_up(_NEEDS, value if key == "reduce" else key, {})
        yield {**REQUIRED[section], **{name: needs[name] for name in needs if name in known}, key: value}
