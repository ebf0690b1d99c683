"""A set too big to encode: each row has a stand-in for its video and its member. The first run adopts those."""

import hashlib
import json

from encoders import registry
from latentmill.config import load_config
from latentmill.contract import member_key
from latentmill.member import Member
from latentmill.rows import Row
from latentmill.store import Store


def write_stand_ins(folder, options, shards, rows, make_part):
    kind = options["type"]
    settings = {"samples": "clips.jsonl", "encoders": [kind], "shards": shards, "watch": True}
    config = {"store": "store", "encoders": {kind: options}, "sets": {"clips": settings}}
    (folder / "latentmill.yaml").write_text(json.dumps(config))
    named = load_config(folder / "latentmill.yaml", registry()).encoders[kind]
    contract = named.contract()
    members = Store.at(folder / "store").set("clips").asset(kind).under(contract.id)
    with (folder / "clips.jsonl").open("w") as listing:
        for number in range(rows):
            row = Row({"id": f"clip-{number}", "target": f"clips/{number // 1000}/{number}.mp4", "text": "a dog runs"})
            listing.write(json.dumps(row.fields) + "\n")
            hashes = {row.target: hashlib.sha256(row.id.encode()).hexdigest()}
            [(name, inputs)] = named.encoder.parts(row).items()
            digests = {name: contract.part_digest(name, inputs, hashes, "apply")}
            member = Member.pack({name: make_part()}, digests, "meta")
            _write(folder / row.target, row.id.encode())
            _write(folder / "store" / members.member_name(member_key(digests)), member.data)


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
