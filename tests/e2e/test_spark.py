"""A job runs inside Spark, and Spark reads the lists of vectors that seqfeat writes."""

import sys

import pyarrow.parquet as pq
import pytest

import seqfeat
from seqfeat.bundled import bundled

SAMPLES = bundled("samples")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql", reason="needs pyspark and Java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": False,
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
            "spark.sql.execution.arrow.maxRecordsPerBatch": 30,
        }
        session = sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        yield session
        session.stop()


def collected(frame):
    return [row.asDict() for row in frame.orderBy("user_id").collect()]


def test_map_in_arrow(spark):
    job = seqfeat.Job.from_file(SAMPLES / "job.toml", {"threads": 1})
    out = (
        spark.read.parquet(str(SAMPLES / "visits.parquet"))
        .repartition(3)
        .mapInArrow(
            lambda batches: (job.transform(batch, lists=True) for batch in batches),
            "user_id long, taste array<float>, gap_mean array<float>, gap_max array<float>",
        )
    )
    assert collected(out) == job.transform(pq.read_table(SAMPLES / "visits.parquet")).to_pylist()


def test_spark_reads_lists_of_vectors(spark, on_cpu, tmp_path):
    table = ("--table", SAMPLES / "items.parquet", "--key", "item_id")
    out = on_cpu.output("embed", SAMPLES / "users.parquet", "-c", "history", *table, "--keep", "user_id")
    assert collected(spark.read.parquet(str(tmp_path / "out.parquet"))) == out.to_pylist()
