"""Parquet, from and to bytes."""

import pyarrow as pa
import pyarrow.parquet as pq


def open_parquet(data: bytes, checksums: bool = False) -> pq.ParquetFile:
    """From a copy that Arrow owns. Its threads let go late, and freeing Python's bytes at exit aborts the process."""
    own = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(own).write(data)
    return pq.ParquetFile(pa.BufferReader(own), page_checksum_verification=checksums)


def parquet_bytes(table: pa.Table) -> bytes:
    """With a checksum on each page."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression="zstd", use_dictionary=False, write_statistics=False, write_page_checksum=True
    )
    return bytes(sink.getvalue())
