"""Writes Parquet and ORC tables to moto, with pyarrow and with awswrangler.

Usage: engines-writers.py NAME, where a bucket and a Glue database of that name exist.
"""

import io
import os
import sys
from typing import Literal

import awswrangler as wr
import boto3  # type: ignore[import-untyped]
import pyarrow as pa  # type: ignore[import-untyped]
from pyarrow import orc, parquet

Format = Literal["parquet", "orc"]

NAME = sys.argv[1]
CODECS: dict[Format, list[str]] = {
    "parquet": ["none", "snappy", "zstd"],
    "orc": ["uncompressed", "zlib", "snappy", "zstd", "lz4"],
}


def rows(count: int, columns: int = 1) -> pa.Table:
    extra = {f"c{index}": [index / 7] * count for index in range(1, columns)}
    ids = pa.array(range(count), pa.int64())
    return pa.table({"id": ids} | extra)


def encode(table: pa.Table, file_format: Format, codec: str) -> bytes:
    file = io.BytesIO()
    if file_format == "orc":
        orc.write_table(table, file, compression=codec, stripe_size=1)
    else:
        parquet.write_table(table, file, compression=codec, row_group_size=300)
    return file.getvalue()


def write_with_pyarrow(file_format: Format) -> None:
    """One partition for each codec, and a table of files that are easily miscounted."""
    s3 = boto3.client("s3")
    is_orc = file_format == "orc"
    create = wr.catalog.create_orc_table if is_orc else wr.catalog.create_parquet_table
    add = wr.catalog.add_orc_partitions if is_orc else wr.catalog.add_parquet_partitions
    columns = {"id": "bigint"}

    table = f"pyarrow_{file_format}_by_codec"
    create(
        NAME,
        table,
        f"s3://{NAME}/{table}/",
        columns,
        partitions_types={"codec": "string"},
    )
    for index, codec in enumerate(CODECS[file_format]):
        body = encode(rows(2500 + index), file_format, codec)
        s3.put_object(Bucket=NAME, Key=f"{table}/codec={codec}/data", Body=body)
        add(
            NAME,
            table,
            {f"s3://{NAME}/{table}/codec={codec}/": [codec]},
            columns_types=columns,
        )
    unregistered = encode(rows(9), file_format, "snappy")
    s3.put_object(
        Bucket=NAME, Key=f"{table}/codec=unregistered/data", Body=unregistered
    )

    table = f"pyarrow_{file_format}_odd"
    create(NAME, table, f"s3://{NAME}/{table}/", columns)
    files = {
        "long_footer": encode(
            rows(700, columns=1200), file_format, CODECS[file_format][0]
        ),
        "no_rows": encode(rows(0), file_format, "snappy"),
        "no_bytes": b"",
        "_hidden": encode(rows(5), file_format, "snappy"),
    }
    for key, body in files.items():
        s3.put_object(Bucket=NAME, Key=f"{table}/{key}", Body=body)


def write_with_awswrangler(file_format: Format) -> None:
    write = wr.s3.to_orc if file_format == "orc" else wr.s3.to_parquet
    for suffix, partition_columns in [("plain", None), ("by_part", ["part"])]:
        table = f"wrangler_{file_format}_{suffix}"
        for count in (100, 11):
            frame = rows(count).to_pandas()
            frame["part"] = frame["id"] % 3
            write(
                frame,
                path=f"s3://{NAME}/{table}/",
                dataset=True,
                database=NAME,
                table=table,
                partition_cols=partition_columns,
                use_threads=False,
            )


def main() -> None:
    if not os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:"):
        sys.exit("AWS_ENDPOINT_URL is not on loopback")
    for file_format in CODECS:
        write_with_pyarrow(file_format)
        write_with_awswrangler(file_format)


main()
