"""`latentmill stats`, against NumPy and SciPy."""

import json

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from latentmill import statistics

pytestmark = pytest.mark.usefixtures("warm_workers")


def test_the_moments_and_the_distance_equal_numpys_and_scipys(project):
    def observations(set, over):
        features = np.array(list(project.features(set).values()))
        return features.mean(1) if over == "clips" else features.reshape(-1, 32)

    project.list(*"abcde"), project.list(*"fgh", name="drives.jsonl")
    project.config["sets"]["drives"] = project.set | {"samples": "drives.jsonl"}
    project.mill("walks"), project.mill("drives")
    path = str(project.folder / "walks.npz")
    for over in ("clips", "tokens"):
        x, y = observations("walks", over), observations("drives", over)
        project.json("stats", "walks/enc", "--to", path, "--over", over)
        with np.load(path) as saved:
            assert np.allclose(saved["mean"], x.mean(0), 1e-12) and np.allclose(saved["cov"], np.cov(x.T), 1e-10, 1e-12)
            assert (saved["count"], saved["contract"]) == (len(x), project.open().contract.id)
            assert json.loads(str(saved["sampler"])) == {"frames": 4, "sampling": "last"}
        a, b = (np.cov(each.T) + 1e-4 * np.eye(32) for each in (x, y))
        expected = ((x.mean(0) - y.mean(0)) ** 2).sum() + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
        for against in (path, "walks/enc"):
            [result] = project.json("stats", "drives/enc", "--against", against, "--over", over)
            assert result["frechet"] == pytest.approx(expected, 1e-7)

    assert "give --over tokens" in project.cli("stats", "drives/enc", "--against", path).stderr
    assert "holds no statistics" in project.cli("stats", "drives", "--against", str(project.folder / "a.mp4")).stderr
    assert project.cli("stats", "walks", "--to", str(project.folder / "drives.jsonl")).exit_code == 2
    project.options["layer"] = 0
    project.mill("drives")
    for against in (path, "walks/enc"):
        result = project.cli("stats", "drives/enc", "--against", against)
        assert result.exit_code == 2 and "layer: 0 → 1" in result.stderr


@given(st.lists(st.integers(1, 1500), min_size=2, max_size=6), st.sampled_from([0, 1e6]))
def test_one_pass_loses_no_digits_however_the_observations_come(sizes, offset):
    arrays = [np.random.default_rng(size + n).normal(offset, 1, (size, 3)) for n, size in enumerate(sizes)]
    count, mean, scatter = statistics.moments(arrays, covariance=True)
    together = np.concatenate(arrays)
    assert np.allclose(mean, together.mean(0), 1e-12) and np.allclose(
        scatter / (count - 1), np.cov(together.T), 0, 1e-8
    )


@pytest.mark.slow
def test_h3_gives_each_channels_mean_and_deviation(h3):
    h3.clip("a.mp4", 24, size=(96, 64), rate=24), h3.clip("b.mp4", 40, size=(96, 64), rate=24)
    h3.list(*({"target": f"{name}.mp4", "text": "a dog"} for name in "ab")), h3.mill()
    latents = np.concatenate([sample.tensors["target_latents"].double().flatten(1) for sample in h3.open()], 1)
    [result] = h3.json("stats", "walks/enc")
    assert np.allclose(result["mean"], latents.mean(1)) and np.allclose(result["std"], latents.std(1, ddof=1))
    assert "no Fréchet distance" in h3.cli("stats", "walks/enc", "--against", "walks/enc").stderr
