"""Every command still takes the arguments, flags and choices that it was released with."""

import pytest

import seqfeat
from seqfeat import cli
from tests.released.common import describe_command, run, stored
from tests.released.examples import examples

COMMANDS, KEYS = stored("commands"), stored("job_keys")


@pytest.mark.parametrize("name", COMMANDS)
def test_arguments_and_flags_are_as_released(name):
    released, found = COMMANDS[name], describe_command(name)
    count = len(released["arguments"])
    assert found["arguments"][:count] == released["arguments"]
    assert not any(argument["required"] for argument in found["arguments"][count:])
    for spelling, flag in released["flags"].items():
        now = found["flags"][spelling]
        assert set(flag["spellings"]) <= set(now["spellings"])
        for fact in ["takes_value", "repeatable", *(["default"] if flag["default"] else [])]:
            assert now[fact] == flag[fact], f"{spelling}: {fact}"
    for spelling, flag in found["flags"].items():
        earlier = [released["flags"][each] for each in flag["spellings"] if each in released["flags"]]
        assert not flag["required"] or any(each["required"] for each in earlier), spelling


def as_flags(keys):
    for key, value in keys.items():
        flag = "--op" if key == "operation" else f"--{key.replace('_', '-')}"
        yield from [flag] * value if isinstance(value, bool) else [flag, str(value)]


@pytest.mark.parametrize("op", [name for name in COMMANDS if name in KEYS])
def test_flags_take_the_released_values_and_choices(op, inputs, capsys):
    """The input is missing, so a command that accepts its flags stops there, and computes nothing."""
    known = {**KEYS["top"], **KEYS[op]}

    def complaint(keys):
        assert cli.run([op, "absent", *as_flags({"output": "out", "device": "cpu", **keys})]) == 2, keys
        return capsys.readouterr().err

    skipped = ["version", "input", "write"]  # These keys are not flags.
    if op not in ("pool", "embed", "arith"):
        skipped += ["shard", "cluster", "workers"]  # Only those three can be shared out.
    for key in (key for key in known if key not in skipped):
        for keys in examples(op, known, key, known[key]):
            if not keys.get("device", "").startswith("cuda"):  # That would start a GPU.
                assert "absent" in complaint(keys), keys
        if known[key]:
            (keys,) = examples(op, known, key, ["nonsense"])
            assert "nonsense" in complaint(keys), keys


def test_a_wrapper_script_may_set_resources_first(inputs):
    twice = "--device auto --device cpu --threads 1 --threads 2 --memory 1GB --memory 2GB"
    assert run(f"run job.toml --dry-run {twice} --gpu-memory 1GB --gpu-memory 2GB") == 0


def test_set_takes_the_released_forms(inputs, capsys):
    changes = ["tables.near.graph=", "features.gap.write=true", 'features.2.reduce=["min", "std"]']
    assert cli.run(["run", "job.toml", "--dry-run", *(f"--set={change}" for change in changes)]) == 0
    assert {"gap", "gap_min", "gap_std"} <= set(capsys.readouterr().out.split())


def test_version(capsys):
    assert run("--version") == 0
    assert capsys.readouterr().out == f"seqfeat {seqfeat.__version__}\n"


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("pool --help", 0),
        ("pool rows -o out -c ids --table vectors.npy --unknown error --device cpu", 1),
        ("pool rows -o out -c absent", 2),
        ("pool rows -o out -c ids --absent", 2),
        ("absent", 2),
    ],
)
def test_exit_statuses(command, status, inputs):
    assert run(command) == status
