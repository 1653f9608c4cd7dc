"""The manual's commands run, and it leaves out no flag or report field."""

import dataclasses
import doctest
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import seqfeat
from seqfeat.commands import load_command, summaries
from seqfeat.run import report
from tests.support import flag_reference
from tests.support.files import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(
    page.read_text() for page in PAGES if page.name != "flags.md"
)  # which only repeats the help
EXAMPLES = [
    example
    for page in PAGES
    if not page.name.startswith("recipes")  # which test_recipes.py and test_job_recipes.py run
    for example in re.findall(r"```sh\n(seqfeat .*?)```", page.read_text(), re.DOTALL)
]


@pytest.fixture
def beside_samples(on_cpu):
    Path("samples").symlink_to(ROOT / "samples")


@pytest.mark.parametrize(
    "example", EXAMPLES, ids=lambda example: re.findall(r"(?:-o|^seqfeat) (\S+)", example)[-1]
)
def test_examples(beside_samples, example):
    script = f'set -eo pipefail; seqfeat() {{ "$0" -m seqfeat "$@"; }}\n{example}'
    run = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert all(Path(output).exists() for output in re.findall(r"-o ([^-]\S+)", example))


def test_the_readme_shows_the_real_input_and_output(beside_samples, on_cpu):
    assert on_cpu.run(*EXAMPLES[0].replace("\\", "").split()[1:]) == 0
    users, output = (pq.read_table(name).to_pylist() for name in ("samples/users.parquet", "taste.parquet"))
    for row in (0, 2, 5):
        mean = ", ".join(f"{value:.3f}" for value in output[row]["history_mean"])
        assert f"| {output[row]['user_id']} | {users[row]['history']} | [{mean}] |" in PAGES[0].read_text()


def test_the_job_file(beside_samples, on_cpu):
    propagated = '[[features]]\nop = "pool"\ncolumn = "viewed"\ntable = "neighbourhoods"'
    *sections, with_log = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/jobs.md").read_text(), re.DOTALL)
    Path("log.toml").write_text(with_log)
    assert on_cpu.output("run", "log.toml").column_names[-3:] == [
        "seconds_sum_7d",
        "seconds_sum_all",
        "item_id_history",
    ]
    Path("job.toml").write_text("\n".join([*sections, propagated]))
    on_cpu.ok("job.toml", command="run")
    assert pq.read_table("features").column_names == ["user_id", "gap_mean", "gap_max", "viewed_sum"]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if ">>> " in page.read_text()], ids=lambda page: page.name
)
def test_the_python_examples(beside_samples, on_cpu, page):
    if page.name == "tutorial.md":
        pytest.importorskip("sklearn")
        for command in tutorial_commands():
            assert on_cpu.run(*command) == 0
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert not failed
    assert attempted == page.read_text().count(">>> ")


def tutorial_commands():
    commands = re.findall(r"```sh\nseqfeat (.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    return [command.replace("\\", "").split() for command in commands]


def test_the_tutorials_features_are_those_of_a_refresh_at_midnight(beside_samples, on_cpu):
    offers = pq.read_table("samples/offers.parquet")
    midnights = pc.floor_temporal(offers["time"], unit="day")
    assert midnights != offers["time"]
    pq.write_table(
        offers.set_column(offers.column_names.index("time"), "time", midnights), "at_midnight.parquet"
    )
    for command, _, _, output, *flags in tutorial_commands():
        on_cpu.ok("samples/offers.parquet", "-o", output, *flags, command=command)
        on_cpu.ok("at_midnight.parquet", "-o", f"refreshed_{output}", *flags, command=command)
        assert Path(output).read_bytes() == Path(f"refreshed_{output}").read_bytes()


def test_every_public_name_is_documented():
    assert [name for name in seqfeat.__all__ if not re.search(rf"`(seqfeat.)?{name}\b", MANUAL)] == []


def test_every_flag_is_documented():
    options = [option for name in summaries() for option in load_command(name).params]
    flags = [option.opts for option in options if option.opts[0].startswith("-")]
    assert [names for names in flags if not any(re.search(rf"`{name}[ `]", MANUAL) for name in names)] == []


def test_the_page_of_flags_is_what_the_commands_declare():
    remedy = "run: python -m tests.support.flag_reference > docs/flags.md"
    assert (ROOT / "docs/flags.md").read_text() == flag_reference.page(), remedy


def test_every_link_leads_to_a_page_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text())
    ]
    broken = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not (target.exists() and anchor in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert (broken, len(links) > 100) == ([], True)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_report_field_is_documented(on_cpu):
    on_cpu.pool({"x": [1.0]}, "-c", "x")
    kinds = (report.Report, report.FeatureReport, report.ResultReport, report.SpillReport)
    fields = [*on_cpu.report["stages"], *(field.name for kind in kinds for field in dataclasses.fields(kind))]
    assert [field for field in fields if f"`{field}`" not in MANUAL] == []


def test_what_inspect_prints_is_documented(beside_samples, on_cpu):
    (example,) = (example.split()[1:] for example in EXAMPLES if example.startswith("seqfeat inspect"))
    assert on_cpu.run(*example) == 0
    assert on_cpu.stdout in MANUAL
    on_cpu.run(*example, "--json")
    page = (ROOT / "docs" / "inspect.md").read_text()
    assert [field for field in re.findall(r'"(\w+)":', on_cpu.stdout) if f"`{field}`" not in page] == []


# These words tell the commands apart. They are written out here because the program may build a command's
# help and its line in the list from one string, so comparing those two alone would prove nothing.
PURPOSES = {
    "pool": "pool each row",
    "history": "past entries",
    "embed": "look up",
    "arith": "subtract",
    "graph": "along edges",
    "embed-grad": "gradient of embed",
    "graph-grad": "graph hop",
    "run": "job file",
    "inspect": "columns",
    "demo": "bundled",
    "doctor": "devices",
    "completion": "tab completion",
}


def test_each_command_says_what_the_list_of_commands_does(on_cpu):
    assert on_cpu.run("--help") == 0
    entries = re.split(r"\n  (?=\S)", on_cpu.stdout.partition("Commands:")[2])[1:]
    listed = {name: " ".join(words) for name, *words in map(str.split, entries)}
    assert listed.keys() == PURPOSES.keys()
    for name, summary in listed.items():
        assert PURPOSES[name] in summary.lower()
        assert on_cpu.run(name, "--help") == 0
        usage, description, *_ = on_cpu.stdout.split("\n\n")
        assert usage.split()[:3] == ["Usage:", "seqfeat", name]
        assert " ".join(description.split()) == summary


@pytest.mark.parametrize("page", ["architecture.md", "development.md"])
def test_the_files_that_contributors_are_sent_to_exist(page):
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.cuh?|\.sh))`", (ROOT / "docs" / page).read_text())
    missing = [path for path in paths if not ((ROOT / path).exists() or (ROOT / "seqfeat" / path).exists())]
    assert len(paths) > 5
    assert [path for path in missing if "NAME" not in path] == []
