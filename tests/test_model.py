"""Random edits, runs and `gc`, against a simple model of docs/store.md's "What a change costs"."""

import random
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest

from latentmill.store import Store
from latentmill.sweep import sweep_asset, sweep_list
from tests.toy import diary

pytestmark = pytest.mark.usefixtures("warm_workers")


@dataclass(frozen=True)
class Row:
    target: str
    start: int
    text: str

    def parts(self, content):
        return frozenset({("latents", content, self.start), ("text", self.text), ("header", content, self.target)})


@dataclass
class Contract:
    members: set = field(default_factory=set)  # each a set of parts
    seen: dict = field(default_factory=dict)  # by id: the path and content that its manifest knows
    last: dict = field(default_factory=dict)  # by id: its last member


class World:
    def __init__(self, toy, dice):
        self.toy, self.dice, self.serial = toy, dice, count()
        self.rows, self.removed, self.files = {}, {}, {}
        self.contracts, self.version = defaultdict(Contract), 1

    def write(self, name, content=None):
        self.files[name] = content or b"%08d" % next(self.serial)
        (self.toy.folder / name).write_bytes(self.files[name])
        return name

    def edit(self):
        dice, id = self.dice, self.dice.choice([*self.rows] or [None])
        row, fresh = self.rows.get(id), str(next(self.serial))
        there = row and row.target in self.files
        match dice.choice(EDITS) if len(self.rows) > 2 else "add":
            case "add":
                self.rows[fresh] = Row(self.write(f"{fresh}.bin"), 0, fresh)
            case "remove":
                self.removed |= {id: row} if there else {}
                del self.rows[id]
            case "list again" if self.removed:
                self.rows.update([self.removed.popitem()])
            case "reorder":
                self.rows = dict(dice.sample([*self.rows.items()], len(self.rows)))
            case "touch" if there:
                self.write(row.target, self.files[row.target])
            case "move" if there:
                self.rows[id] = replace(row, target=self.write(f"{fresh}.bin", self.files.pop(row.target)))
                (self.toy.folder / row.target).unlink()
            case "caption":
                self.rows[id] = replace(row, text=dice.choice([id, f"{id} again"]))
            case "start":
                self.rows[id] = replace(row, start=dice.randrange(2))
            case "bytes":
                self.write(row.target)
            case "media gone" if there:
                del self.files[row.target]
                (self.toy.folder / row.target).unlink()
            case "shards":
                self.toy.set["shards"] = dice.randint(1, 4)
            case "option":
                self.version = self.toy.options["version"] = dice.randint(1, 2)

    def run(self):
        """Exactly the parts that no member holds are encoded, and readers get exactly the rows that can be had."""
        contract, served, work = self.contracts[self.version], {}, set()
        held = set().union(*contract.members)
        for id, row in self.rows.items():
            path, known = contract.seen.get(id, (None, None))
            content = self.files.get(row.target) or (path == row.target and known)
            contract.seen[id], missing = (row.target, content), row.parts(content) - held
            if content and (row.target in self.files or {part[0] for part in missing} <= {"text"}):
                served[id] = list(content), row.text, row.target
                work |= {(id, part[0]) for part in missing if part[0] != "header"}
                contract.members.add(member := row.parts(content))
                contract.last[id] = member
        contract.last = {id: member for id, member in contract.last.items() if id in self.rows}

        self.toy.list(*({"id": id, **vars(row)} for id, row in self.rows.items()))
        (self.toy.folder / "diary.jsonl").write_text("")
        if self.dice.random() < 0.3:
            self.toy.mill(limit=1)
        result, dataset = self.toy.mill(), self.toy.open(partial=True)
        done = [(line["ids"][0], part) for line in diary(self.toy, "encode") for part in line["parts"][0]]
        assert sorted(done) == sorted(work) and (work or not diary(self.toy, "load"))
        assert {s.id: (s.tensors["features"].tolist(), s.meta["text"], s.meta["target"]) for s in dataset} == served
        assert (dataset.ids, result["failed"], result["pending"]) == ([*served], len(self.rows) - len(served), 0)
        return dataset

    def delete_a_member(self, dataset):
        sample = dataset[self.dice.choice(dataset.ids)]
        Path(sample.path).unlink()
        self.contracts[self.version].members.remove(self.contracts[self.version].last[sample.id])

    def gc(self):
        folder, contract = Store.at(self.toy.store).set("walks"), self.contracts[self.version]
        sweep_asset(folder, "enc", timedelta(0), True), sweep_list(folder, timedelta(0), True)
        contract.members &= set(contract.last.values())
        contract.seen = {id: seen for id, seen in contract.seen.items() if id in self.rows}
        self.contracts = defaultdict(Contract, {self.version: contract})
        assert len(self.toy.members()) == len(contract.members)


EDITS = ["add", "remove", "list again", "reorder", "touch", "move", "caption", "start", "bytes", "media gone"]
EDITS += ["add", "shards", "option"]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_each_change_costs_what_the_table_says(toy, seed):
    world = World(toy, dice := random.Random(seed))
    for _ in range(20):
        for _ in range(dice.randint(1, 4)):
            world.edit()
        dataset = world.run()
        if dataset.ids and dice.random() < 0.25:
            world.gc()
        if dataset.ids and dice.random() < 0.2:
            world.delete_a_member(dataset)
