"""The tests and the script that made their data share these ways of running and describing seqfeat."""

import inspect
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqfeat import cli

DATA = Path(__file__).parent.parent / "data" / "released"
INPUT_TIME = 1_700_000_000

# The values of these fields of a report differ from run to run, or are wording.
VARYING = ("version", "device_model", "seconds", "ids_per_second", "stages", "warnings")


def stored(name):
    return json.loads((DATA / f"{name}.json").read_text())


def copy_inputs(folder):
    """Copies the inputs, and gives them the modification time that the stored records expect."""
    shutil.copytree(DATA / "inputs", folder, dirs_exist_ok=True)
    for path in Path(folder).rglob("*"):
        os.utime(path, (INPUT_TIME, INPUT_TIME))


def run(command):
    """Runs a command line in this process, and returns its exit status."""
    return cli.run(shlex.split(command))


def run_and_report(command):
    """Runs a command on the CPU, where it must succeed, and returns its JSON report."""
    assert run(f"{command} --device cpu --report report.json") == 0
    return without_folder(json.loads(Path("report.json").read_text()))


def without_folder(report):
    """Takes the current folder out of a report, which names a job file's tables by their absolute paths."""
    return json.loads(json.dumps(report).replace(json.dumps(f"{Path.cwd()}/")[1:-1], ""))


def find_command(name):
    """Returns the click command of that name. The name `seqfeat` stands for the group itself."""
    return cli.seqfeat if name == "seqfeat" else cli.seqfeat.get_command(click.Context(cli.seqfeat), name)


def describe_command(name):
    """Returns a command's arguments in their order, and its flags by each of their spellings."""
    command = find_command(name)
    context = click.Context(command, **cli.seqfeat.context_settings)
    arguments, flags = [], {}
    for each in command.get_params(context):
        if isinstance(each, click.Argument):
            arguments.append({"required": each.required, "repeatable": each.nargs == -1})
            continue
        _, text = each.get_help_record(context) or ("", "")
        default = re.search(r"\[default: \(?([^\s\];)]+)\)?[\];]", text)  # One word is a literal value.
        spellings = sorted(each.opts + each.secondary_opts)
        flag = {
            "spellings": spellings,
            "takes_value": not each.is_flag,
            "repeatable": each.multiple,
            "required": each.required,
            "default": default and default[1],
        }
        flags |= dict.fromkeys(spellings, flag)
    return {"arguments": arguments, "flags": flags}


def describe_parameters(function):
    """Returns each parameter's kind and default by its name. The default of a required one is None."""
    return {
        each.name: [each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    }


def member_kind(owner, name):
    """Says whether a class's member is called on the class, is called on an instance, or is only read."""
    member = getattr(owner, name)
    return "class method" if inspect.ismethod(member) else "method" if callable(member) else "property"


def assert_holds(found, released, varying=(), place="the top"):
    """Checks that JSON data has all that the release's had. It may have more fields.

    The fields that `varying` names hold times or wording, so only the kinds of their values must match.
    """
    if isinstance(released, dict):
        for name, value in released.items():
            assert name in found, f"{place} has lost {name!r}"
            pair = map(_kind, (found[name], value)) if name in varying else (found[name], value)
            assert_holds(*pair, varying, f"{place}, {name}")
    elif isinstance(released, list):
        assert len(found) == len(released), place
        for index, value in enumerate(released):
            assert_holds(found[index], value, varying, f"{place}, {index}")
    else:
        assert (type(found), found) == (type(released), released), place


def _kind(value):
    if isinstance(value, dict):
        return {name: _kind(each) for name, each in value.items()}
    return float if type(value) is int else type(value)


def assert_same_output(found, released, gained=()):
    """Checks that two output files have one schema and the same bits, after any `gained` columns."""
    found, released = _contents(Path(found), gained), _contents(Path(released))
    assert list(found) == list(released)
    for name, value in released.items():
        assert found[name] == value, name


def _contents(path, gained=()):
    if path.suffix == ".npy":
        matrix = np.load(path)
        return {"the type": matrix.dtype.str, "the shape": matrix.shape, "the bits": matrix.tobytes()}
    if path.suffix == ".arrow":
        table, codecs = pa.ipc.open_file(path.read_bytes()).read_all(), None
    else:
        with pq.ParquetFile(path) as file:
            table, group = file.read(), file.metadata.row_group(0)
        codecs = [group.column(index).compression for index in range(len(gained), group.num_columns)]
        assert table.column_names[: len(gained)] == list(gained)
        table = table.drop_columns(list(gained))
    return {
        "the schema": [(field.name, str(field.type), field.nullable) for field in table.schema],
        "the compression": codecs,
        **{f"column {name}": _bits(table[name].combine_chunks()) for name in table.column_names},
    }


def _bits(array):
    """Returns an array's values with floats as integers, so that NaN equals itself and -0.0 is not 0.0."""
    if pa.types.is_nested(array.type):
        return array.value_lengths().to_pylist(), _bits(array.flatten())
    if pa.types.is_floating(array.type):
        array = array.view(pa.type_for_alias(f"uint{array.type.bit_width}"))
    return array.to_pylist()
