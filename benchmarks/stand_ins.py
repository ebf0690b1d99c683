"""Sets too big to encode, in which each row has a stand-in for its video and its member."""

import hashlib
import json
import os

from encoders import registry
from latentmill.config import load_config
from latentmill.contract import member_key
from latentmill.files import File, stamp
from latentmill.lists.versions import read_list
from latentmill.manifest import Outcome
from latentmill.member import Member, Part
from latentmill.plan import Planner
from latentmill.rows import Row
from latentmill.store import Store


def write_stand_ins(folder, options, shards, rows, make_part):
    """The first run adopts the members."""
    append_stand_ins(folder, configure(folder, options, shards), range(rows), make_part)


def tiny_vjepa2(folder):
    """Options for a set whose model is never loaded."""
    from tests.stock import write_checkpoint

    return {"type": "vjepa2", "model": str(write_checkpoint(folder / "model")), "layer": 1, "tokens": 8}


def configure(folder, options, shards):
    kind = options["type"]
    settings = {"samples": "clips.jsonl", "encoders": [kind], "shards": shards, "watch": True}
    config = {"store": "store", "encoders": {kind: options}, "sets": {"clips": settings}}
    (folder / "latentmill.yaml").write_text(json.dumps(config))
    return load_config(folder / "latentmill.yaml", registry()).assets[0]


def append_stand_ins(folder, asset, numbers, make_part):
    contract = asset.encoder.contract()
    members = Store.at(folder / "store").set("clips").asset(asset.encoder.name).under(contract.id)
    with (folder / "clips.jsonl").open("a") as listing:
        for row in (Row(_fields(number)) for number in numbers):
            listing.write(json.dumps(row.fields) + "\n")
            hashes = {row.target: hashlib.sha256(row.id.encode()).hexdigest()}
            inputs = asset.encoder.encoder.parts(row)
            digests = {name: contract.part_digest(name, each, hashes, "apply") for name, each in inputs.items()}
            member = Member.pack(dict.fromkeys(inputs, Part()) | {next(iter(inputs)): make_part()}, digests, "meta")
            _write(folder / row.target, row.id.encode())
            _write(folder / "store" / members.member_name(member_key(digests)), member.data)


def write_finished(folder, asset, rows):
    """A set as a run leaves it, but with empty files for videos and members. It is for work that opens neither."""
    with (folder / "clips.jsonl").open("w") as listing:
        listing.writelines(json.dumps(_fields(number)) + "\n" for number in range(rows))
    for thousand in range(0, rows, 1000):
        (folder / _fields(thousand)["target"]).parent.mkdir(parents=True)
    stored, contract, shards = Store.at(folder / "store").set("clips"), asset.encoder.contract(), asset.settings.shards
    samples = read_list(stored, asset.settings, allow_shrink=False, keep=True)
    latest = stored.asset(asset.encoder.name).begin(contract, shards, asset.settings.max_failed_fraction, False)
    planner = Planner(asset, contract, stored, samples, latest.begun, retry_failed=False)
    members = planner.folder.storage.locate(f"{planner.folder.path}/members")
    for start in range(256):
        _write(folder / members / f"{start:02x}" / ".empty", b"")

    def outcome(id):
        video, made_up = _fields(int(id.removeprefix("clip-")))["target"], hashlib.sha512(id.encode()).hexdigest()
        key, part, sha256 = made_up[:32], made_up[32:64], made_up[64:]
        os.mknod(f"{folder}/{video}")
        os.link(f"{members}/{key[:2]}/.empty", f"{members}/{key[:2]}/{key}.safetensors")
        files = [File(video, stamp(f"{folder}/{video}"), sha256)]
        return Outcome(key, files=files, parts={"features": part}, shapes={"features": [8, 32]}, bytes=1024, seconds=1)

    for shard in range(shards):
        manifest = planner.plan(shard, None).manifest
        manifest = manifest.with_outcomes(dict(enumerate(map(outcome, manifest.table["id"].to_pylist()))))
        planner.folder.save(shard, shards, lambda _, manifest=manifest: manifest)
    planner.folder.describe(contract)
    stored.asset(asset.encoder.name).complete(latest)


def _fields(number):
    return {"id": f"clip-{number}", "target": f"clips/{number // 1000}/{number}.mp4", "text": "a dog runs"}


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
