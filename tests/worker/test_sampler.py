import math
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest

from tfdist.worker import resource_usage
from tfdist.worker.resource_usage import (
    MAX_FINE_INTERVALS,
    MAX_INTERVALS,
    Sampler,
    Trace,
    open_gpus,
    read_gpus,
)


def test_days_of_samples_keep_their_means_and_peaks_in_a_small_table():
    values = np.random.default_rng(0).random((20_000, 2))
    trace = Trace(resource_usage._merged, MAX_INTERVALS)
    for cpu, memory in values.tolist():
        trace.add([cpu, memory, math.nan, math.nan, math.nan])

    count, each = len(trace.rows), trace.samples_per_row
    assert MAX_INTERVALS / 2 <= count < MAX_INTERVALS
    assert len(values) - each < count * each <= len(values)
    intervals = values[: count * each].reshape(count, each, 2)
    assert [row[0] for row in trace.rows] == pytest.approx(intervals[..., 0].mean(axis=1))
    assert [row[1] for row in trace.rows] == intervals[..., 1].max(axis=1).tolist()


def usage_of(percentages):
    """Of a worker whose GPUs were this busy in each second."""
    sampler = Sampler()
    for busy in percentages:
        sampler.add([1.0, 512.0, busy, math.nan, math.nan])
    return sampler.usage(rank=0)


def test_the_dip_of_each_of_90_epochs_in_15_hours_is_kept_in_a_few_kilobytes():
    usage = usage_of(([95] * 300 + [10] * 15 + [95] * 285) * 90)
    trace = usage.gpu_trace
    assert len(trace.mean) < MAX_FINE_INTERVALS
    assert len(usage.model_dump_json()) < 15_000
    each = trace.interval_seconds
    assert 15 * 3600 - each < each * len(trace.mean) <= 15 * 3600
    assert np.mean(trace.mean) == pytest.approx((585 * 95 + 15 * 10) / 600, abs=0.1)
    assert set(trace.lowest) == {10, 95}
    for values in (trace.mean, trace.lowest):
        falls = np.flatnonzero(np.diff((np.array(values) < 80).astype(int)) == 1) + 1
        assert falls * each == pytest.approx(300 + 600 * np.arange(90), abs=each)


def test_a_short_run_keeps_every_second_of_its_gpus():
    trace = usage_of([0, 40, 90]).gpu_trace
    assert (trace.interval_seconds, trace.mean, trace.lowest) == (1, [0, 40, 90], [])


@pytest.mark.parametrize("seconds", [0, 3, MAX_FINE_INTERVALS + 5])
def test_a_gpu_with_no_readings_leaves_no_trace(seconds):
    assert usage_of([math.nan] * seconds).gpu_trace is None


@pytest.fixture
def nvml(monkeypatch):
    """Three GPUs, as NVML gives them: percent, bytes and milliwatts."""
    gpus = {
        "GPU-a": (90, 3 * 2**30, 250_000),
        "GPU-b": (70, 5 * 2**30, 150_000),
        "GPU-other": (0, 9 * 2**30, 1),
    }
    fakes = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": gpus.__getitem__,
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=gpu[0], memory=1),
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=gpu[1], total=2**34),
        "nvmlDeviceGetPowerUsage": lambda gpu: gpu[2],
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(pynvml, name, fake)


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def test_only_a_workers_own_gpus_are_read(nvml):
    assert read_gpus(open_gpus(["GPU-a", "GPU-b"])) == [80, 5 * 1024, 200]


def test_without_a_driver_there_are_no_gpus(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", unsupported)
    assert np.isnan(read_gpus(open_gpus(["GPU-a"]))).all()


def test_a_reading_that_a_gpu_lacks_leaves_the_others(nvml, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", unsupported)
    clock = SimpleNamespace(now=0.0, naps=[1, 3.5, 0.5])

    def sleep(_):
        clock.now += clock.naps.pop(0)

    fake = SimpleNamespace(
        sleep=sleep,
        monotonic=lambda: clock.now,
        process_time=lambda: 1.5 * clock.now,
        thread_time=lambda: 0.001,
    )
    monkeypatch.setattr(resource_usage, "time", fake)
    own = Sampler(["GPU-a"])
    with pytest.raises(IndexError):
        own._sample_forever()

    (usage,) = own.usage(rank=3).workers
    assert (usage.rank, usage.interval_seconds) == (3, 1)
    assert usage.cpu_cores == [1.5] * 5  # the seconds that it overslept are filled in
    assert (usage.gpu_percent, usage.gpu_memory_mib, usage.gpu_watts) == ([90] * 5, [3072] * 5, [])
