"""Two runs have both worked on one shard."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentmill.manifest import SCHEMA, Manifest, Outcome, lines
from latentmill.masks import equal, mask, same_rows
from latentmill.plan import Planner


def merge(planner: Planner, shard: int, mine: Manifest, arrived: Sequence[int], stored: Manifest | None) -> Manifest:
    """With what another run has saved: the later list decides the rows, and a member beats a failure."""
    theirs = stored.table if stored and stored.begun == planner.begun else SCHEMA.empty_table()
    ours = mine.table.take(pa.array(arrived, pa.int64()))
    rivals = theirs.take(pc.index_in(ours["id"], theirs["id"], skip_nulls=True))
    same = same_rows(ours, rivals)
    beaten = same & mask(rivals["member"].is_valid()) & ~equal(ours["member"], rivals["member"])
    beaten[beaten] = list(map(partial(_gives_way, planner), lines(ours.filter(beaten)), lines(rivals.filter(beaten))))
    beaten |= ~same & planner.has_later_list(stored)
    past = pa.concat_tables([ours.filter(~beaten), theirs, mine.table])
    unsettled = pc.or_(mine.table["recheck"], pc.and_(mine.table["member"].is_null(), mine.table["kind"].is_null()))
    in_doubt = mine.table["id"].filter(unsettled).to_pylist()
    return planner.plan_from(shard, stored, past, confirm_all=False, in_doubt=in_doubt).manifest


def _gives_way(planner: Planner, ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Our outcome of a row to their member of it: if they saw other bytes, whoever saw today's is right."""
    files, their_hashes = Outcome.of(ours).files, {file["sha256"] for file in theirs["files"]}
    if all(file.sha256 in (None, *their_hashes) for file in files):
        return not ours["member"]
    return any(planner.media.stamp(file.path) != file.stamp for file in files)


def was_begun_again(planner: Planner, stored: Manifest) -> bool:
    """Whether it is of runs that have left this contract and come back to it since this run began."""
    latest = stored.begun != planner.begun and planner.set.asset(planner.asset.encoder.name).latest()
    return bool(latest and latest.begun == stored.begun)
