"""The encoders. Each is one folder and one `latentmill.encoders` entry point, ours or anyone's."""

from importlib.metadata import entry_points

from latentmill.encoder import Registry


def registry() -> Registry:
    return {entry.name: entry.load for entry in entry_points(group="latentmill.encoders")}
