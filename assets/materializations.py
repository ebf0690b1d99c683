"""A shard's report, as the event that the UI shows for its partition."""

import base64
from typing import Any

import dagster as dg

from latentmill.ledger import Report


def materialization(key: dg.AssetKey, partition: str, report: Report) -> dg.AssetMaterialization:
    summary = report.manifest.summary
    metadata: dict[str, Any] = {
        **report.counts,
        "rows_per_hour": round(3600 * report.encoded / report.seconds, 1),
        "device_busy_share": round(report.device_busy, 3),
        "bytes": summary.bytes,
        "contract": report.contract,
    }
    if report.sheet:
        picture = f"![what the encoder saw](data:image/png;base64,{base64.b64encode(report.sheet).decode()})"
        metadata["contact_sheet"] = dg.MetadataValue.md(picture)
        metadata["contact_sheet_rows"] = dg.MetadataValue.json(list(report.sheet_ids))
    return dg.AssetMaterialization(key, partition=partition, metadata=metadata)
