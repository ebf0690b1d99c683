"""Reading Parquet from bytes."""

import pyarrow as pa
import pyarrow.parquet as pq


def open_parquet(data: bytes, checksums: bool = False) -> pq.ParquetFile:
    """From a copy that Arrow owns. Its threads let go late, and freeing Python's bytes at exit aborts the process."""
    own = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(own).write(data)
    return pq.ParquetFile(pa.BufferReader(own), page_checksum_verification=checksums)
