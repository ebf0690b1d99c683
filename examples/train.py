"""A linear probe on V-JEPA 2 features that can be stopped at any step, and resumed on any number of processes.

torchrun --nproc-per-node 2 examples/train.py store walks vjepa2 --stop-after 10
python examples/train.py store walks vjepa2
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import latentmill


def stack(samples):
    return [sample.id for sample in samples], torch.stack([sample.tensors["features"] for sample in samples])


def train(args):
    dataset = latentmill.open(args.store, args.set, args.encoder)
    stream = dataset.stream(seed=0, batch_size=args.batch_size)
    # The stream makes the batches, so the loader must not.
    loader = DataLoader(stream, batch_size=None, collate_fn=stack, num_workers=2)

    width = dataset[0].tensors["features"].shape[-1]
    model, first_epoch, consumed = torch.nn.Linear(width, width), 0, 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint)
        model.load_state_dict(saved["model"])
        stream.load_state_dict(saved["stream"])
        first_epoch, consumed = saved["stream"]["epoch"], saved["stream"]["consumed"]
    network = DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer, steps = torch.optim.SGD(network.parameters(), lr=1e-3), 0

    for epoch in range(first_epoch, args.epochs):
        stream.set_epoch(epoch)
        for ids, features in loader:
            loss = (network(features[:, 0]) - features.mean(1)).square().mean()  # the mean token from the first
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            consumed, steps = consumed + 1, steps + 1
            print(f"epoch {epoch} rank {stream.rank} loss {loss.item():.3f} rows {' '.join(ids)}\n", end="", flush=True)
            if steps == args.stop_after:
                if stream.rank == 0:  # every rank's state is the same
                    torch.save({"model": model.state_dict(), "stream": stream.state_dict(consumed)}, args.checkpoint)
                return
        consumed = 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("store", "set", "encoder"):
        parser.add_argument(name)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--init-method", default="env://", help="how the processes find each other")
    args = parser.parse_args()
    if "RANK" in os.environ:
        ranks = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        dist.init_process_group("gloo", args.init_method, **ranks)
    train(args)
    if dist.is_initialized():
        dist.destroy_process_group()
