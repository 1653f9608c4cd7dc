"""This script made `tests/data/released/`. It must be run with the release itself, seqfeat 0.4.0.

The stored files are the evidence of what that release did, so they are never regenerated with later code.
To make them again, copy `tests/released/` into a checkout of the release (commit 3f8f242), and there run
`python -m tests.released.make`. The script refuses to replace files that are already stored.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import seqfeat
from seqfeat import cli
from tests.released import common
from tests.released.common import DATA

OPERATIONS = ("pool", "embed", "arith", "graph", "embed-grad", "graph-grad")
ALL = "--reduce sum,mean,sqrt,max,min,first,last,std"
ITEMS = "items.parquet --key item --vector vector"
EVENTS = "--events events.csv --by user --time time --event-by who --event-time at"
LINKS = "--edges links.csv --src item --dst user"

# Each command is given under the name of its output.
RESULTS = {
    "pool_defaults.parquet": "pool rows -c ids --table vectors.npy --keep user",
    "pool_reducers.parquet": f"pool rows -c ids -c long --table vectors.npy {ALL} --count --keep user",
    "pool_weights.parquet": f"pool rows -c ids --table {ITEMS} {ALL} --weights weights --last 3 "
    "--unknown zero --padding-idx 1 --empty nan --name taste --keep user",
    "pool_strings.arrow": "pool rows -c words --table items.parquet --key word --vector vector "
    "--normalize l2 --pad-value 0.25 --keep user --keep day",
    "pool_values.parquet": "pool rows -c numbers --reduce mean,std --drop long --drop g*",
    "pool_cvm_keep.npy": "pool rows -c ids -c long --table tensors.npz --tensor half --cvm keep",
    "pool_cvm_drop.parquet": "pool rows -c ids --table tensors.npz --tensor half --cvm drop "
    "--dtype float16 --start-index 1 --keep user",
    "history_events.parquet": f"pool rows {EVENTS} -c item --table {ITEMS} --weights amount --count "
    "--reduce sum,mean,recency,sim_max,sim_mean,matches --target item --window 2d,9d --half-life 3d "
    "--keep user",
    "history_times.parquet": f"pool rows -c ids --times times --time time --table {ITEMS} --count "
    "--reduce sum,mean,recency --half-life 3d --gap 1h --align 1d --last 4 --keep user",
    "embed_lists.parquet": f"embed rows -c item -c ids --table {ITEMS} --keep user",
    "embed_padded.parquet": "embed rows -c ids --table vectors.npy --last 2 --pad --keep user",
    "arith_add.parquet": "arith rows --x x --y y --op add --keep user",
    "arith_mul.parquet": "arith rows --x numbers --y numbers --op mul --keep user",
    "graph_defaults.parquet": "graph vectors.npy --edges edges.csv",
    "graph_reducers.parquet": f"graph {ITEMS} --edges edges.csv --edge-value weight "
    "--reduce sum,mean,max,min --count --drop g",
    "graph_norm.parquet": f"graph {ITEMS} --edges edges.csv --normalize l1 --undirected --dedupe "
    "--self-loops --norm sym --hops 2 --keep item",
    "graph_bipartite.parquet": f"graph {ITEMS} {LINKS} --receivers users.parquet --receiver-key user "
    "--reduce mean --unknown skip --drop g",
    "embed_grad.parquet": f"embed-grad rows -c ids --grad g --table {ITEMS}",
    "graph_grad_defaults.parquet": f"graph-grad {ITEMS} --edges edges.csv --grad g",
    "graph_grad_edges.parquet": f"graph-grad {ITEMS} --edges edges.csv --grad g --reduce max --undirected "
    "--edge-value weight --norm sym --edge-grad edge_grad.parquet --keep item",
    "job.parquet": "run job.toml",
}

# Between them, these jobs give every option that changes results a value that is not its default.
# No graph here has its nodes in a .npy file, because the release computes such a graph again at every resume.
FOLDERS = {
    "pool-defaults": "pool text -c ids --list-separator | --table vectors.npy",
    "pool": "pool text -c ids -c more --list-separator | --header yes --where 'user != 2' --keep user "
    "--keep note --drop note --compression zstd --table tensors.npz --tensor half --start-index 1 "
    "--padding-idx 2 --unknown zero --last 3 --count --empty -1 --pad-value 0.25 --cvm drop --cvm-offset 3 "
    "--name u_{column} --dtype float16",
    "pool-events": f"pool rows {EVENTS} --event-where 'amount > 0.5' --event-header yes -c item "
    f"--table {ITEMS} --weights amount --reduce sum,mean,matches --target item --window 2d,9d "
    "--half-life 3d --gap 1h --align 1d --keep user",
    "pool-times": "pool rows -c numbers --dim 1 --times ids --time user --time-unit s "
    "--reduce mean --keep user",
    "embed": "embed rows -c ids -c item --table items.csv --key item --vector a --vector b --vector c "
    "--table-header yes --table-where 'item != 3' --normalize l2 --unknown skip --last 2 --pad "
    "--name e_{column} --dtype float16 --keep user --compression snappy",
    "arith": "arith rows --x x --y y --op sub --dim 3 --name gap --dtype float64 --keep user",
    "graph": f"graph {ITEMS} --edges edges.csv --src dst --dst src --edge-header yes --edge-value weight "
    "--undirected --dedupe --self-loops --norm sym --unknown skip --reduce sum,max --hops 2 --last-hop "
    "--count --name near --dtype float32 --keep item",
    "graph-bipartite": f"graph {ITEMS} {LINKS} --out-size 5 --edge-value weight --edge-op add --unknown skip",
    "embed-grad": f"embed-grad rows -c ids --grad g_padded --table {ITEMS} --last 2 --pad --unknown skip "
    "--padding-idx 1 --name step --dtype float64",
    "graph-grad": f"graph-grad {ITEMS} {LINKS} --receivers users.parquet --receiver-key user --reduce mean "
    "--grad-file users.parquet --grad g --grad-key user --edge-value weight --unknown skip --keep item",
    "job": "run job.toml",
}

# These run in turn. The first two are shards, and the last two write a folder and then resume it.
SEQUENCE = [
    f"pool rows -c ids --table vectors.npy --threads 2 {rest}"
    for rest in ("-o shared --shard 0/2", "-o shared --shard 1/2", "-o whole", "-o whole --resume")
]

INSPECTIONS = [
    f"inspect rows -c ids -c user -c numbers -c g_padded --table {ITEMS} --json",
    "inspect text --json",
    "inspect vectors.npy --json",
]

JOB = """\
version = 1
input = "rows"
keep = ["user"]
dtype = "float16"

[tables.near]
path = "items.parquet"
key = "item"
vector = "vector"
normalize = "l2"
graph = { edges = "edges.csv", undirected = true, self_loops = true, norm = "sym", hops = 2 }

[[features]]
op = "embed"
name = "seen"
column = "ids"
table = "near"
write = false

[[features]]
op = "arith"
name = "gap"
x = "seen"
y = "y"
operation = "sub"
write = false

[[features]]
op = "pool"
column = "gap"
reduce = ["mean", "max"]

[[features]]
op = "pool"
name = "taste"
column = "ids"
table = "near"
padding_idx = 1
dtype = "float32"
"""


def make_inputs():
    """Writes the inputs to the current folder. The tables know the ids 0 to 7, so 8 and 9 are unknown."""
    random, day = np.random.default_rng(4), 86_400
    vector, second = pa.list_(pa.float32(), 3), pa.timestamp("s")

    def floats(*shape):
        return random.normal(size=shape).astype(np.float32)

    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), name, write_statistics=False)
        else:
            Path(name).write_text(content)

    def csv(header, *columns):
        lines = (",".join(map(str, row)) for row in zip(*columns, strict=True))
        return "\n".join([header, *lines, ""])

    parts = {
        1: [[0, 2, 0, 5, 7], [], None, [3, None, 9, 1, 4], [6]],
        2: [[8, 9], [1, 1, 2], [7, 6, 5, 4, 3, 2], [None], [4, 0]],
    }
    for number, ids in parts.items():

        def beside(make, kind, ids=ids):
            return pa.array([row and [make(each) for each in row] for row in ids], pa.list_(kind))

        times = beside(lambda each: None if each == 6 else int(random.integers(12 * day)), second)
        rows = {
            "user": [0, 1, 2, 3, 4],
            "time": pa.array(random.integers(8 * day, 12 * day, 5), second),
            "item": [2, 9, 5, None, 0],
            "ids": ids,
            # A sum restarts every 256 entries, which only a long row shows.
            "long": [random.integers(8, size=size).tolist() for size in (600, 0, 17, 1, 256)],
            "words": beside(lambda each: each if each is None else f"w{each}", pa.string()),
            "weights": beside(lambda _: floats(1)[0], pa.float32()),
            "times": times,
            "numbers": beside(lambda _: random.normal(), pa.float64()),
            "x": pa.array([floats(size, 3).tolist() for size in (2, 0, 1, 3, 1)], pa.list_(vector)),
            "y": pa.array([floats(size, 3).tolist() for size in (1, 2, 0, 3, 2)], pa.list_(vector)),
            "g": pa.array([floats(len(row or []), 3).tolist() for row in ids], pa.list_(vector)),
            "g_padded": pa.array(floats(5, 6).tolist(), pa.list_(pa.float32(), 6)),
        }
        write(f"rows/day={number}/part.parquet", rows)
        lines = f"user,note,ids,more\n1,a,1|2|{number},4|5\n2,b,3,6\n3,c,,7|0\n4,d,9|3|5|6,1\n"
        write(f"text/day={number}/part.csv", lines)

    np.save("vectors.npy", floats(8, 3))
    np.savez("tensors.npz", half=np.abs(floats(8, 19)).astype(np.float16), other=floats(2, 3))
    keys = random.permutation(8)
    items = {name: pa.array(floats(8, 3).tolist(), vector) for name in ("vector", "g")}
    write("items.parquet", {"item": keys, "word": [f"w{key}" for key in keys], **items})
    write("items.csv", csv("item,a,b,c", keys, *floats(3, 8)))
    write("users.parquet", {"user": [3, 0, 4, 1, 2], "g": pa.array(floats(5, 3).tolist(), vector)})
    weights = random.uniform(0.1, 2, 40).round(2)
    senders, receivers = [0, 2, 0, 0, 1, 3, 4, 5, 6, 6, 7, 2], [1, 1, 0, 1, 2, 2, 2, 4, 5, 3, 3, 6]
    write("edges.csv", csv("src,dst,weight", senders, receivers, weights[:12]))
    write("links.csv", csv("item,user,weight", [*senders[1:], 9], random.integers(4, size=12), weights[:12]))
    at = ["", *random.integers(12 * day, size=39).astype("datetime64[s]")]
    who, what = random.integers(4, size=40), random.integers(9, size=40)
    write("events.csv", csv("who,at,item,amount", who, at, what, weights))
    write("job.toml", JOB)


def describe_commands():
    """The release lists a flag's choices in its help, as `a|b|c` or as "Any of a, b, c."."""
    commands = {}
    for name in ["seqfeat", *cli.seqfeat.list_commands(click.Context(cli.seqfeat))]:
        described = common.describe_command(name)
        flags = {key: flag for key, flag in described["flags"].items() if key.startswith("--")}
        for each in common.find_command(name).params:
            if listed := re.match(r"Any of (.*?)\.", getattr(each, "help", None) or ""):
                flags[each.opts[-1]]["choices"] = listed[1].split(", ")
            elif re.fullmatch(r"[a-z0-9]+(\|[\w:]+)*", each.metavar or ""):
                flags[each.opts[-1]]["choices"] = each.metavar.replace(":N", ":0").split("|")
        commands[name] = {**described, "flags": flags}
    return commands


def describe_job_keys(commands):
    """Returns each section's keys with their choices. They follow from the flags as docs/jobs.md says."""

    def keys(command, but=()):
        named = {
            "operation" if spelling == "--op" else spelling[2:].replace("-", "_"): flag.get("choices")
            for spelling, flag in commands[command]["flags"].items()
        }
        return {key: choices for key, choices in named.items() if key not in but}

    of_run = keys("run")
    of_table = {
        key: choices
        for key, choices in keys("embed", of_run).items()
        if key in keys("graph") and key not in ("name", "dtype", "unknown")
    }
    top = keys("run", ["set", "dry_run", "debug", "help"])
    return {
        "top": {"version": None, "input": None, "dtype": keys("pool")["dtype"], **top},
        "table": {"path": None, **of_table},
        "table.graph": keys("graph", [*of_run, *of_table, "name", "count", "last_hop"]),
        **{op: {**keys(op, of_run), "write": None} for op in OPERATIONS},
    }


def describe_python():
    functions, members, exceptions = {}, {}, {}
    for name in seqfeat.__all__:
        value = getattr(seqfeat, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            bases = [base.__name__ for base in value.__mro__[1:-2]]
            exceptions[name] = {"bases": bases, "exit_status": getattr(value, "exit_status", None)}
        elif callable(value):
            functions[name] = common.describe_parameters(value)
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith("_") or member == "__len__":
                    kind = members[f"{name}.{member}"] = common.member_kind(value, member)
                    if kind != "property":
                        functions[f"{name}.{member}"] = common.describe_parameters(getattr(value, member))
    job = seqfeat.Job.from_file("job.toml", {"output": "python.parquet", "device": "cpu", "threads": 2})
    dry_run = job.dry_run()._asdict()
    dry_run["schema"] = [[field.name, str(field.type)] for field in dry_run["schema"]]
    return {
        "names": seqfeat.__all__,
        "functions": functions,
        "members": members,
        "exceptions": exceptions,
        "dry_run": dry_run,
        "run": anonymous(dataclasses.asdict(job.run())),
    }


def anonymous(report):
    return common.without_folder({**report, "device_model": "a processor"})


def make_results():
    (DATA / "results").mkdir()
    cases = {}
    for name, command in RESULTS.items():
        command = f"{command} -o {name} --threads 2"
        report = anonymous(common.run_and_report(command))
        files = [name, *re.findall(r"--edge-grad (\S+)", command)]
        for file in files:
            shutil.copyfile(file, DATA / "results" / file)
        cases[name] = {"command": command, "files": files, "report": report}
    return cases


def make_folders():
    """The folders go into one archive, as a record is many empty files. Exact times are kept beside it."""
    cases = {}
    with zipfile.ZipFile(DATA / "folders.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, command in FOLDERS.items():
            common.run_and_report(f"{command} -o {name}")
            for file in sorted(filter(Path.is_file, Path(name).rglob("*"))):
                archive.write(file)
            times = {str(part): part.stat().st_mtime_ns for part in sorted(Path(name).rglob("*.parquet"))}
            cases[name] = {"command": f"{command} -o {name}", "parts": times}
    return cases


def inspection(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert common.run(command) == 0
    return json.loads(printed.getvalue())


def formatted(value, indent=""):
    """Returns JSON in which whatever is short takes one line."""
    line, inner = json.dumps(value), indent + " "
    if len(line) < 150 or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + formatted(each, inner) for each in value) + f"\n{indent}]"
    fields = (f"{inner}{json.dumps(name)}: {formatted(each, inner)}" for name, each in value.items())
    return "{\n" + ",\n".join(fields) + f"\n{indent}}}"


def main():
    if seqfeat.__version__ != "0.4.0" or (DATA / "inputs").exists():
        raise SystemExit("Only seqfeat 0.4.0 may make these files, and stored ones are never replaced.")
    (DATA / "inputs").mkdir(parents=True)
    with contextlib.chdir(DATA / "inputs"):
        make_inputs()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        common.copy_inputs(folder)
        commands = describe_commands()
        files = {
            "commands": commands,
            "job_keys": describe_job_keys(commands),
            "python": describe_python(),
            "results": make_results(),
            "folders": make_folders(),
            "folder_reports": {command: anonymous(common.run_and_report(command)) for command in SEQUENCE},
            "inspections": {command: inspection(command) for command in INSPECTIONS},
        }
    for name, value in files.items():
        (DATA / f"{name}.json").write_text(formatted(value) + "\n")


if __name__ == "__main__":
    main()
