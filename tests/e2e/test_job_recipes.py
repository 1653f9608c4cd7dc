"""Each recipe for clicks and for event logs runs as it is written, and gives what plain Python does."""

import json
import re
import shlex
from collections import defaultdict
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support.files import ROOT, write

RECIPES = dict(
    section.split("\n", 1)
    for page in ("recipes-clicks.md", "recipes-events.md")
    for section in (ROOT / "docs" / page).read_text().split("\n## ")[1:]
)
HOUR, DAY, WEEK = timedelta(hours=1), timedelta(days=1), timedelta(weeks=1)


@cache
def sample(name):
    return pq.read_table(ROOT / "samples" / f"{name}.parquet").to_pylist()


@cache
def grouped(log, by):
    groups = defaultdict(list)
    for event in sample(log):
        groups[event[by]].append(event)
    return groups


VECTORS = {item["item_id"]: np.array(item["vector"]) for item in sample("items")}
UNIT_VECTORS = {item: vector / np.linalg.norm(vector) for item, vector in VECTORS.items()}
SLOT_TABLE = np.float64(np.load(ROOT / "samples" / "slot_table.npy"))


@pytest.fixture(autouse=True)
def beside_samples(on_cpu):
    Path("samples").symlink_to(ROOT / "samples")


def blocks(language, text):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_command(cli, text):
    (command,) = blocks("sh", text)
    program, name, *arguments = shlex.split(command.replace("\\\n", ""))
    assert program == "seqfeat"
    cli.ok(*arguments, command=name)
    assert "Warning" not in cli.stderr


def run_python(text):
    (code,) = blocks("python", text)
    exec(code, names := {})
    return names


def assert_close(found, wanted):
    assert np.shape(found) == np.shape(wanted)
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def assert_output(path, rows, results_of, keep=None):
    """The output has the kept columns of the sample `rows`, and then what `results_of` gives for each row."""
    output, rows = pq.read_table(path), sample(rows)
    kept, wanted = keep or list(rows[0]), [results_of(row) for row in rows]
    assert output.column_names == [*kept, *wanted[0]]
    for name in kept:
        assert output[name].to_pylist() == [row[name] for row in rows]
    for name in wanted[0]:
        assert_close(output[name].to_pylist(), [results[name] for results in wanted])


def mean_vector(items, weights=None, table=VECTORS):
    pairs = zip(items, weights or [1] * len(items), strict=True)
    known = [(table[item], weight) for item, weight in pairs if item in table]
    if not known:
        return np.zeros(4)
    return sum(vector * weight for vector, weight in known) / sum(weight for _, weight in known)


def earlier(offer, column, log="events", by="user_id", cutoff=None, window=None):
    """Gives a column of the offer's events before the cutoff, oldest first as the sample logs are."""
    cutoff = cutoff or offer["time"]
    return [
        event[column]
        for event in grouped(log, by)[offer[by]]
        if event["time"] < cutoff and (window is None or cutoff - event["time"] <= window)
    ]


def ages(offer, **options):
    return [(offer["time"] - time).total_seconds() for time in earlier(offer, "time", **options)]


def a_user_vector_from_a_click_history(cli, text):
    def results(user):
        return {
            "history_mean": mean_vector(user["history"], table=UNIT_VECTORS),
            "history_count": sum(item in VECTORS for item in user["history"]),
        }

    assert_output("user_tastes.parquet", "users", results, keep=["user_id"])


def the_last_ten_clicks_weighted_by_dwell_time(cli, text):
    def results(user):
        return {"recent_taste": mean_vector(user["history"][-10:], user["seconds"][-10:])}

    assert_output("dwell_tastes.parquet", "users", results, keep=["user_id"])


def slots_of_hashed_ids_as_one_matrix(cli, text):
    def features(row):
        slots = [row["user_id"]], row["slot_shown"], row["slot_recent"]
        return np.hstack([SLOT_TABLE[np.int64(ids) % len(SLOT_TABLE)].sum(axis=0) for ids in slots])

    assert_close(np.load("slot_matrix.npy"), [features(row) for row in sample("impressions")])


def cvm_slots_with_a_label(cli, text):
    def cvm(ids):
        shows, clicks, *embedding = SLOT_TABLE[ids].sum(axis=0)
        return [np.log1p(shows), np.log1p(clicks) - np.log1p(shows), *embedding]

    def results(row):
        return {"features": cvm(row["slot_shown"]) + cvm(row["slot_recent"])}

    assert_output("cvm_examples.parquet", "impressions", results, keep=["clicked"])


def the_similarity_of_a_history_to_a_candidate(cli, text):
    def results(offer):
        viewed = [item for item in earlier(offer, "item_id")[-20:] if item in VECTORS]
        cosines = [UNIT_VECTORS[item] @ UNIT_VECTORS[offer["item_id"]] for item in viewed]
        bins = [min(int((cosine + 1) / 2 * 10), 9) for cosine in cosines]
        return {
            "viewed_sim_max": max(cosines, default=0),
            "viewed_sim_hist": [bins.count(place) for place in range(10)],
        }

    assert_output("candidate_similarity.parquet", "offers", results)


def padded_embeddings_for_a_sequence_model(cli, text):
    padded = [(user["history"][-20:] + [None] * 20)[:20] for user in sample("users")]
    names = run_python(text)
    assert_close(names["tensor"], [[VECTORS.get(item, np.zeros(4)) for item in row] for row in padded])
    assert names["mask"].tolist() == [[item in VECTORS for item in row] for row in padded]


def a_nightly_job_that_computes_only_new_files(cli, text):
    def results(user):
        return {"history_mean": mean_vector(user["history"])}

    run_command(cli, text)
    report = json.loads(Path("nightly_tastes.json").read_text())
    assert (report["parts"], report["parts_skipped"]) == (0, 1)
    assert Path("nightly_tastes/_SUCCESS").exists()
    assert_output("nightly_tastes", "users", results, keep=["user_id"])


def counters_and_a_click_through_rate(cli, text):
    def results(offer):
        clicks = {
            name: earlier(offer, "clicked", "offers", "item_id", cutoff=offer["time"] - HOUR, window=window)
            for name, window in {"1d": DAY - HOUR, "7d": WEEK - HOUR, "all": None}.items()
        }
        return {
            **{f"clicked_sum_{name}": sum(seen) for name, seen in clicks.items()},
            **{f"clicked_mean_{name}": sum(seen) / (len(seen) or 1) for name, seen in clicks.items()},
            **{f"clicked_count_{name}": len(seen) for name, seen in clicks.items()},
        }

    assert_output("item_counters.parquet", "offers", results)


def a_decayed_user_vector(cli, text):
    def results(offer):
        items, weights = earlier(offer, "item_id"), [0.5 ** (age / (7 * 86_400)) for age in ages(offer)]
        known = [weight for item, weight in zip(items, weights, strict=True) if item in VECTORS]
        return {"taste_mean": mean_vector(items, weights), "taste_weight_sum": sum(known)}

    assert_output("decayed_tastes.parquet", "offers", results)


def recency_and_distinct_counts(cli, text):
    def results(offer):
        return {
            "item_id_recency_30d": min(ages(offer, window=30 * DAY), default=np.nan),
            "item_id_distinct_30d": len(set(earlier(offer, "item_id", window=30 * DAY))),
        }

    assert_output("user_activity.parquet", "offers", results)


def the_last_50_events_for_a_sequence_model(cli, text):
    def padded(values):
        return ([0] * 50 + values)[-50:]

    def results(offer):
        return {
            "item_id_history": padded(earlier(offer, "item_id")),
            "seconds_history": padded(earlier(offer, "seconds")),
            "history_age": padded(ages(offer)),
            "history_count": min(len(ages(offer)), 50),
        }

    assert_output("last_views.parquet", "offers", results)


def features_as_of_last_midnight(cli, text):
    def results(offer):
        midnight = offer["time"].replace(hour=0, minute=0, second=0)
        return {
            "seconds_sum_1d": sum(earlier(offer, "seconds", cutoff=midnight, window=DAY)),
            "seconds_sum_7d": sum(earlier(offer, "seconds", cutoff=midnight, window=WEEK)),
        }

    assert_output("midnight_totals.parquet", "offers", results)


def several_features_from_one_log(cli, text):
    def results(offer):
        views = zip(earlier(offer, "item_id"), earlier(offer, "seconds"), strict=True)
        return {
            "user_taste": mean_vector(earlier(offer, "item_id")[-20:]),
            "item_seconds_sum_1d": sum(earlier(offer, "seconds", by="item_id", window=DAY)),
            "item_seconds_sum_7d": sum(earlier(offer, "seconds", by="item_id", window=WEEK)),
            "pair_seconds": sum(seconds for item, seconds in views if item == offer["item_id"]),
        }

    assert_output("view_features.parquet", "offers", results)


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(on_cpu, title):
    """The function that checks a recipe is named after its heading."""
    text = RECIPES[title]
    for name, job in re.findall(r"`(\w+\.toml)`:\s+```toml\n(.*?)```", text, re.DOTALL):
        write(name, job)
    run_command(on_cpu, text)
    globals()[re.sub(r"\W+", "_", title.lower())](on_cpu, text)


def test_the_start_page_shows_what_its_steps_give(on_cpu):
    page = (ROOT / "docs" / "start.md").read_text()
    (session,), (summary,) = blocks("console", page), blocks("text", page)
    command, printed = session.removeprefix("$ seqfeat ").removesuffix("...\n").split("\n", 1)
    assert on_cpu.run(*command.split()) == 0
    assert on_cpu.stdout.startswith(printed)
    run_command(on_cpu, page)
    assert summary in on_cpu.stderr
    names = run_python(page)
    assert names["output"].column_names == ["user_id", "favourite", "seconds", "times", "history_mean"]
    assert_close(names["matrix"], [mean_vector(user["history"]) for user in sample("users")])
