"""The two samplers that trainers compare by fingerprint. Both are exact to the random draw."""

from latentmill.sampling.canonical import CanonicalSampler, SamplePlan, plan_fingerprint
from latentmill.sampling.index import IndexRow, read_index
from latentmill.sampling.readers import ReaderIdentity, SamplingConfig
from latentmill.sampling.stride import ClipSpec, StrideClipSampler, gather_frames, scatter_add_frames

__all__ = [
    "CanonicalSampler",
    "ClipSpec",
    "IndexRow",
    "ReaderIdentity",
    "SamplePlan",
    "SamplingConfig",
    "StrideClipSampler",
    "gather_frames",
    "plan_fingerprint",
    "read_index",
    "scatter_add_frames",
]
