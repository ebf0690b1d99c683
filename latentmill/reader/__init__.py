"""The reader. It needs neither Dagster, nor a decoder, nor the configuration."""

from latentmill.reader.dataset import Dataset
from latentmill.reader.opening import open
from latentmill.reader.sample import Sample

__all__ = ["Dataset", "Sample", "open"]
