"""The profiler, the layer watcher, anomaly detection, the TensorBoard writer and the commands."""

import json
import subprocess
import sys
import tracemalloc

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensorlite as tl
from tensorlite import nn
from tensorlite.backends._numba import buffers
from tensorlite.utils.tensorboard import SummaryWriter

AWKWARD = 'a "name"\nwith \x1b[31m and $\\frac$'


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "tensorlite", *arguments], capture_output=True, text=True, check=True)


def test_the_profiler_counts_ops_and_keeps_labels_as_text(tmp_path, backend):
    x = tl.ones(8, 8, requires_grad=True)
    with tl.profiler.profile(record_shapes=True) as profile, tl.profiler.record_function(AWKWARD):
        x.sin().sin().sum().backward()
    counts = {event.key: event.count for event in profile.key_averages()}
    assert counts[AWKWARD] == 1 and [count for key, count in counts.items() if key.endswith("sin")] == [2]
    table = profile.key_averages().table(sort_by="cpu_time_total")
    assert "\x1b" not in table and any('"name"' in line and "frac" in line for line in table.splitlines())
    profile.export_chrome_trace(str(path := tmp_path / "trace.json"))
    assert AWKWARD in [event["name"] for event in json.loads(path.read_text())["traceEvents"]]


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


def test_watch_measures_layers_and_marks_the_first_nan(tmp_path):
    model = nn.Sequential(nn.Linear(3, 2))
    model.add_module(AWKWARD, Root())
    nn.init.ones_(model[0].weight), nn.init.zeros_(model[0].bias)
    with tl.debug.watch(model) as report:
        for value in (3.0, -3.0):
            model(tl.full((5, 3), value)).sum().backward()
    first = report.steps[0]["0"]
    assert (first.shape, first.mean_abs) == ((5, 2), 9) and first.grad_mean_abs == pytest.approx(1 / 6)
    assert report.first_nan == (1, AWKWARD, "value")
    (marked,) = [line for line in str(report).splitlines() if "Root" in line]
    assert "first NaN" in marked and "\x1b" not in marked
    report.plot(tmp_path / "layers.png")
    assert (tmp_path / "layers.png").read_bytes().startswith(b"\x89PNG")


def test_estimate_memory_predicts_a_larger_batch():
    def model():
        blocks = [each for _ in range(3) for each in (nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())]
        return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(16 * 24 * 24, 10))

    estimate = tl.debug.estimate_memory(model(), tl.randn(1, 16, 24, 24), batch_size=96)
    model()(tl.randn(96, 16, 24, 24)).sum().backward()  # compiles what this size needs
    with buffers.bypassed():
        tracemalloc.start()
        nn.functional.cross_entropy(model()(tl.randn(96, 16, 24, 24)), tl.zeros(96).long()).backward()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert estimate == pytest.approx(peak, rel=0.2)


class Recurrent(nn.LSTM):
    def forward(self, x):
        start = tl.zeros(1, len(x), self.hidden_size)  # with no device, as in programs written for the CPU
        return super().forward(x * (tl.rand(()).item() < 2), (start, start))[0]


class Reading(nn.Linear):
    def forward(self, x):
        return super().forward(x / x.max().item())


MEMORY_JOBS = {
    "in place": (
        lambda: nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(True), nn.MaxPool2d(2), nn.Conv2d(16, 8, 3, 2)),
        lambda size: tl.randn(size, 1, 28, 28),
    ),
    "optimizer": (lambda: nn.Linear(512, 1024), lambda size: tl.randn(size, 512)),
    "attention": (
        lambda: nn.Sequential(nn.Embedding(50, 32), nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)),
        lambda size: tl.randint(50, (size, 48)),
    ),
    "recurrent": (lambda: Recurrent(32, 64, batch_first=True), lambda size: tl.randn(size, 30, 32)),
    "values": (lambda: Reading(16, 256), lambda size: tl.randn(size, 64, 16)),
}


@pytest.mark.parametrize("backend_name", ["numba", "numpy"])
@pytest.mark.parametrize("job", MEMORY_JOBS)
def test_estimate_memory_against_whole_steps(job, backend_name):
    build, batch = MEMORY_JOBS[job]

    def train():
        model, x = build(), batch(64)
        optimizer = tl.optim.Adam(model.parameters())
        for _ in range(2):
            optimizer.zero_grad()
            model(x).log_softmax(-1).mean().backward()
            optimizer.step()

    with tl.backend(backend_name), buffers.bypassed():
        model, example, state = build(), batch(1), tl.get_rng_state()
        estimate = tl.debug.estimate_memory(model, example, batch_size=64)
        assert tl.get_rng_state().equal(state) and all(x.is_cpu and x.grad is None for x in model.parameters())
        train()  # compiles
        tracemalloc.start()
        train()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert estimate == pytest.approx(peak, rel=0.2)


def test_estimate_memory_takes_none():
    large, real = nn.Linear(100_000, 100_000, device="meta"), Recurrent(500, 500, batch_first=True)
    tl.debug.estimate_memory(real, tl.ones(1, 2, 500), 2)  # so that imports are not counted
    tracemalloc.start()
    try:
        estimate = tl.debug.estimate_memory(large, tl.empty(1, 100_000, device="meta"), 1)
        assert estimate == pytest.approx(4 * large.weight.nbytes, rel=0.001)  # with its gradient, and Adam's two
        assert tl.debug.estimate_memory(real, tl.ones(1, 2, 500), 10**7) > 1e11
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()
    with pytest.raises(NotImplementedError, match="meta"):
        tl.debug.estimate_memory(Reading(2, 2, device="meta"), tl.ones(1, 2), 8)


def test_detect_anomaly_names_the_forward_line():
    x = tl.zeros(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="nan") as caught, tl.autograd.detect_anomaly():
        (x.sqrt() * 0).sum().backward()
    assert "(x.sqrt() * 0)" in str(caught.value) + "".join(getattr(caught.value, "__notes__", ()))


def test_tensorboard_reads_the_events_back(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in range(3):
            writer.add_scalar("loss", tl.tensor(step / 2, requires_grad=True), step)
        writer.add_histogram("weights", tl.arange(10.0), 0)
        writer.add_image("picture", tl.rand(3, 4, 5), 0)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(each.step, each.value) for each in events.Scalars("loss")] == [(0, 0), (1, 0.5), (2, 1)]
    assert events.Histograms("weights")[0].histogram_value.sum == 45 and events.Images("picture")[0].width == 5


def test_stats_lists_kernels_and_fallbacks(tmp_path):
    (script := tmp_path / "job.py").write_text("import torch\nx = torch.ones(300, 300)\nx @ x\nx.to_sparse().cumsum(0)")
    report = command("run", "--stats", str(script)).stderr
    (line,) = [line for line in report.splitlines() if line.strip().startswith("matmul")]
    assert "numba" in line and "tuned" in line
    assert any("fallback" in line.lower() and "cumsum" in line for line in report.splitlines()[2:])


def test_info_and_help():
    report = command("info").stdout
    assert all(word in report for word in ("numba", "numpy", "hreads", "ache", tl.__version__))
    for name in ("demo", "run", "check", "info", "warmup"):
        assert len(command(name, "--help").stdout.split("\n\n")) > 2
