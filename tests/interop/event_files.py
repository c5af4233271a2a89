"""Reads the event files of a stopped and resumed run with TensorBoard's own readers. Run `./run build` first.

Needs numpy and tensorboard.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray

PROGRAM = Path(__file__).resolve().parents[2] / "build/release/bin/spool_interop"

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    subprocess.run([PROGRAM, "events", folder], check=True)
    losses, weight = np.load(folder / "losses.npy"), np.load(folder / "weight.npy").astype(float)
    assert len(list((folder / "run").iterdir())) == 2

    events = event_accumulator.EventAccumulator(str(folder / "run"), event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE)
    events.Reload()
    assert events.file_version == 2
    assert [(event.step, event.value) for event in events.Scalars("batch/loss")] == list(enumerate(losses, 1))
    assert [event.step for event in events.Scalars("epoch/loss")] == [1, 2]
    histogram = events.Histograms("parameters/weight")[-1].histogram_value
    counts, edges = np.histogram(weight, 30)
    assert (histogram.min, histogram.max, histogram.num) == (weight.min(), weight.max(), weight.size)
    assert np.allclose([histogram.sum, histogram.sum_squares], [weight.sum(), np.square(weight).sum()])
    assert histogram.bucket == counts.tolist() and np.allclose(histogram.bucket_limit, edges[1:])

    # What the dashboards are drawn from.
    shown = plugin_event_accumulator.EventAccumulator(str(folder / "run"))
    shown.Reload()
    assert "batch/gradient_norm" in shown.PluginTagToContent("scalars")
    assert "parameters/bias" in shown.PluginTagToContent("histograms")
    bars = make_ndarray(shown.Tensors("parameters/weight")[-1].tensor_proto)
    assert np.allclose(bars, np.stack([edges[:-1], edges[1:], counts], 1), atol=1e-6)
    print(f"TensorBoard reads {len(losses)} losses and a histogram of {weight.size} weights as they were written")
