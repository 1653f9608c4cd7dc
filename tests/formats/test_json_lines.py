"""Rows are read from JSON Lines."""

import json
import math

import pytest

from tests.support.files import write

pytestmark = pytest.mark.usefixtures("any_blocks")


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 2**53 + 1],
        [1, 2**64 - 1, 2**63],
        [[], [1], [None, 2**64 - 1]],
        [1, 2.5, 1e300],
        ["2020-01-01", "2020-01-02 10:00:00", None],
        [None, ["2020-01-01"], ["007", "null", "é😀"]],
        [[None], [None, None], [None, 1]],
        [None, {"a": 1, "b": None}, {"b": ["[" * 99], "a": 2}],
        [1.5, math.inf, -math.inf],
    ],
    ids=str,
)
def test_kept_values_are_unchanged(on_cpu, values):
    out = on_cpu.pool(lines(*({"k": value, "x": 1} for value in values)), "-c", "x")
    assert out["k"].to_pylist() == values


def test_keys_that_some_lines_or_parts_lack(on_cpu):
    write("in/part-0.json", lines({"id": 1}))
    write("in/part-1.json", "")
    write("in/part-2.json", lines({}, {"x": [{"b": 1}]}, {"x": [{"a": 2}, {"a": 0.5, "b": 3}], "id": 4}))
    assert on_cpu.pool("in", "-c", "x.a").to_pydict() == {"id": [1, None, None, 4], "x.a_sum": [0, 0, 0, 2.5]}


def test_a_part_that_lacks_a_key_draws_a_warning(on_cpu):
    write("in/a.jsonl", lines({"x": [1]}))
    write("in/b.jsonl", lines({"y": [1]}))
    on_cpu.pool("in", "-c", "x")
    assert on_cpu.report["warnings"] == ["no line of 'in/b.jsonl' has the key 'x', so it is null there."]


def test_nan_as_python_writes_it(on_cpu):
    assert math.isnan(on_cpu.pool(lines({"x": [1, math.nan]}), "-c", "x")["x_sum"][0].as_py())


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ('{"x": [1, 2', "row 1: '{\"x\": [1, 2' is not a whole JSON object"),
        ("null", "row 1: 'null' is not a JSON object"),
        ("[1]", "row 1: '[1]' is not a JSON object"),
        ('{"x": 1, "x": 2}', "a key is repeated"),
        ('{"x": "a"}', "column 'x'"),
        ('{"x": 0.5}', "column 'x'"),
        (f'{{"x": {2**64}}}', "column 'x', row 1: no one type holds"),
        ('{"y": ' + "[" * 10**5 + "]" * 10**5 + "}", "row 1: it is nested deeper than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line(on_cpu, monkeypatch, last, cause):
    if len(last) > 100:
        monkeypatch.setattr("seqfeat.formats.text.file.BLOCK_BYTES", 1 << 12)
    assert cause in on_cpu.refuses(1, lines({"x": 2**53 + 1}) + last.encode(), "-c", "x")


def test_one_array_is_not_lines(on_cpu):
    assert "jq -c '.[]' rows.txt" in on_cpu.refuses(1, json.dumps([{"x": 1}], indent=2).encode(), "-c", "x")
    assert "lines=True" in on_cpu.refuses(1, b'{"x": {"0": [1], "1": [2]}}', "-c", "x")
