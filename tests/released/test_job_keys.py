"""Every key that a job file could hold at the release is still accepted, with all its choices."""

import pytest

import seqfeat
from tests.released.common import stored
from tests.released.examples import REQUIRED, examples

KEYS, COMMANDS = stored("job_keys"), stored("commands")


def parse(section, keys):
    """Parses a job that has those keys in that section."""
    plain = {"op": "pool", "column": "other"}
    if section == "top":
        return seqfeat.Job({"features": [plain], **keys})
    if section.startswith("table"):
        table = keys if section == "table" else {**REQUIRED["table"], "graph": keys}
        return seqfeat.Job({"tables": {"items": table}, "features": [{**plain, "table": "items"}]})
    written = [] if keys.get("write", True) else [plain]
    return seqfeat.Job({"features": [{"op": section, **keys}, *written]})


@pytest.mark.parametrize("section", KEYS)
def test_released_keys_are_accepted(section):
    """The key of a repeatable flag takes one value or a list."""
    command = {"top": "run", "table": "embed", "table.graph": "graph"}.get(section, section)
    flags = COMMANDS[command]["flags"]
    for key, choices in KEYS[section].items():
        for keys in examples(section, KEYS[section], key, choices):
            parse(section, keys)
            if key == "input" or flags.get(f"--{key.replace('_', '-')}", {}).get("repeatable"):
                parse(section, {**keys, key: [keys[key]]})


@pytest.mark.parametrize("section", KEYS)
def test_unknown_keys_and_choices_are_refused(section):
    """Were they ignored, the test above would prove nothing."""
    parse(section, REQUIRED[section])
    for key in ["nonsense", *(key for key, choices in KEYS[section].items() if choices)]:
        (keys,) = examples(section, KEYS[section], key, ["nonsense"])
        with pytest.raises(seqfeat.UsageError, match="nonsense"):
            parse(section, keys)


@pytest.mark.parametrize(
    ("section", "keys"),
    [
        ("top", {"keep": []}),
        ("top", {"header": True}),
        ("pool", {"column": "ids", "reduce": "mean,max"}),
        ("pool", {"column": "ids", "times": "times", "time": "time", "window": "1d,7d"}),
        ("embed_grad", REQUIRED["embed-grad"]),
        ("graph_grad", REQUIRED["graph-grad"]),
    ],
)
def test_other_spellings_are_accepted(section, keys):
    parse(section, keys)
