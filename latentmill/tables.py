"""Parquet, from and to bytes."""

import pyarrow as pa
import pyarrow.parquet as pq

_WRITING = {
    "compression": "zstd",
    "use_dictionary": False,
    "write_statistics": False,
    "write_page_checksum": True,
    "write_batch_size": 16384,
}


def open_parquet(data: bytes) -> pq.ParquetFile:
    """From a copy that Arrow owns. Its threads let go late, and freeing Python's bytes at exit aborts the process."""
    own = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(own).write(data)
    return pq.ParquetFile(pa.BufferReader(own), page_checksum_verification=True)


def parquet_bytes(*tables: pa.Table) -> bytes:
    """With a row group for each table, and a checksum on each page."""
    with pq.ParquetWriter(sink := pa.BufferOutputStream(), tables[0].schema, **_WRITING) as writer:
        for table in tables:
            writer.write_table(table, row_group_size=max(1, len(table)))
    return bytes(sink.getvalue())
