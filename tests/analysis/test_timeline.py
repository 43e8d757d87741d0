import csv
import gzip
import io
import json
import tracemalloc
from pathlib import Path

import pytest

from tfdist.analysis import timeline, timeline_events
from tfdist.analysis.timeline import summarise_timeline
from tfdist.report.documents.diagnosis_document import timeline_document
from tfdist.report.export import export
from tfdist.util.errors import InputError

# Horovod 0.28.1 over Gloo: four steps of three tensors, in which rank 1 is 20 ms late, then a
# broadcast and an all-gather.
REAL = Path(__file__).parents[1] / "fixtures/timeline/gloo-two-ranks.json"


def steps(count, names=("early", "late"), first=1):
    """Steps of 1,000 µs: tensors ready from 100 and from 300, and fused from 400 to 900."""
    pids = range(first, first + len(names))
    events = [
        {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": name}}
        for pid, name in zip(pids, names, strict=True)
    ]
    for start in range(0, 1000 * count, 1000):
        events.append({"ph": "i", "name": "CYCLE_START", "ts": start, "s": "g"})
        for pid, at in zip(pids, (100, 300), strict=True):
            events.append({"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": start + at, "pid": pid})
        for at, name in [
            *((400, None), (400, "ALLREDUCE")),
            *((410, "MEMCPY_IN_FUSION_BUFFER"), (450, None)),
            *((450, "NCCL_ALLREDUCE"), (850, None)),
            *((850, "MEMCPY_OUT_FUSION_BUFFER"), (900, None)),
        ]:
            mark = {"ph": "B", "name": name} if name else {"ph": "E"}
            events += [mark | {"ts": start + at, "pid": pid} for pid in pids]
        shape = {"dtype": "float16", "shape": "[3, 5]"}
        events += [{"ph": "E", "ts": start + 900, "pid": pid, "args": shape} for pid in pids]
    return events


@pytest.fixture
def read(tmp_path):
    def read(content):
        content = json.dumps(content) if isinstance(content, list | dict) else content
        path = tmp_path / "timeline.json"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return summarise_timeline(path)

    return read


def test_fused_spans_are_merged_and_not_added(read):
    summary = read(steps(10))
    microseconds = {phase.name: round(phase.seconds * 1e6) for phase in summary.phases}
    assert microseconds == {
        **{"transfer": 4000, "copies": 900, "waiting": 0},
        **{"negotiation": 3000, "other": 100, "idle": 1800},
    }
    assert summary.phase("transfer").share == pytest.approx(4000 / 9800)
    assert (summary.operations, summary.total_bytes, summary.cycles) == (20, 600, 10)
    assert [(t.name, round(t.negotiation_seconds * 1e6)) for t in summary.slowest] == [
        ("early", 3000),
        ("late", 1000),
    ]
    assert not summary.notes


def test_a_moment_in_two_phases_has_one_share(read):
    waits = [{"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": 100, "pid": 9}]
    summary = read([*waits, *steps(1), {"ph": "E", "ts": 900, "pid": 9}])
    negotiation = summary.phase("negotiation")
    assert negotiation.seconds == pytest.approx(800e-6)
    assert negotiation.share == pytest.approx(310 / 800)
    assert sum(phase.share for phase in summary.phases) == pytest.approx(1)


def test_a_real_timeline_agrees_with_a_plain_reading():
    stacks, covered = {}, {"GLOO_": set(), "MEMCPY_": set(), "NEGOTIATE_": set()}
    for event in json.loads(REAL.read_text()):
        if event["ph"] == "B":
            stacks.setdefault(event["pid"], []).append(event)
        elif event["ph"] == "E":
            began = stacks[event["pid"]].pop()
            for prefix, moments in covered.items():
                if began["name"].startswith(prefix):
                    moments.update(range(began["ts"], event["ts"]))
    summary = summarise_timeline(REAL)
    found = [summary.phase(name).seconds for name in ("transfer", "copies", "negotiation")]
    assert found == pytest.approx([len(moments) / 1e6 for moments in covered.values()])
    assert (summary.operations, summary.tensors, summary.transports) == (14, 5, ("GLOO",))
    sizes = {tensor.name: tensor.size_bytes for tensor in summary.slowest[:3]}
    assert sizes == {"kernel": 8_000_000, "small": 4000, "bias": 40}


def test_a_file_cut_anywhere_gives_its_whole_events(read):
    first, text = json.dumps(steps(1)), json.dumps(steps(2))
    for end in range(len(first) - 1, len(text), 7):
        summary = read(text[:end])
        assert summary.truncated
        assert summary.operations == text[:end].count('"}}') - 2
        assert not any("Damaged" in note for note in summary.notes)


@pytest.mark.parametrize(
    "save",
    [
        lambda events: json.dumps(events, indent=2).replace("\n", "\r\n"),
        lambda events: json.dumps(events, sort_keys=True),
        lambda events: json.dumps(events, ensure_ascii=False).encode("utf-16"),
        lambda events: json.dumps(events, ensure_ascii=False).encode("utf-8-sig"),
        lambda events: gzip.compress(json.dumps(events).encode()),
        lambda events: {"unit": "ms", "traceEvents": events, "more": [{"a": 1}, {"b": 2}]},
        lambda events: "[\n" + "".join(f"{json.dumps(event)},\n" for event in events) + "]",
    ],
)
@pytest.mark.parametrize("piece", [97, 2**18])
def test_other_ways_to_save_it_read_the_same(read, monkeypatch, save, piece):
    events = steps(4, names=('a},{"]', "größe/層"))
    plain = read(events)
    monkeypatch.setattr(timeline_events, "PIECE_BYTES", piece)
    assert read(save(events)) == plain


def test_a_cut_archive_and_damage_are_reported(read):
    text = json.dumps(steps(200))
    packed = gzip.compress(text.encode())
    cut = read(packed[: len(packed) // 2])
    assert cut.truncated
    assert 100 < cut.operations < 300
    damaged = read(text.replace('"ts": 5000,', "\0\0\0").replace('"ts": 7100,', '"ts": NaN,'))
    assert damaged.operations == 400
    assert "left out: 2" in damaged.notes[0]
    assert "out of order" in read(steps(20) + steps(1)).notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("devices,images_per_second\n1,2\n", "not a list of trace events"),
        ("[1, null, [], {}]", "no Horovod operations"),
        ('[{"ph": "X", "name": "Conv2D", "ts": 1, "dur": 2, "pid": 1}]', "no Horovod operations"),
        ("[" + "{oops}," * 2000, "not valid JSON"),
    ],
    ids=range(5),
)
def test_other_files_are_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline_events, "PIECE_BYTES", 2**12)
    monkeypatch.setattr(timeline, "MAX_TENSORS", 20)
    peaks = []
    for count in (150, 750):
        path = tmp_path / f"{count}.json"
        path.write_text(json.dumps([e for n in range(count) for e in steps(1, first=2 * n)]))
        tracemalloc.start()
        summary = summarise_timeline(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert summary.operations == 2 * count
    assert peaks[1] < 1.2 * peaks[0]


def test_every_format(read):
    summary = read(steps(3, names=("=cmd|\x1b[2J", "b")))
    table = export(timeline_document(summary), "table", details=True)
    assert "largest phase is transfer" in table
    assert "\x1b" not in table
    assert r"=cmd\|" in export(timeline_document(summary), "markdown", details=True)
    assert json.loads(export(timeline_document(summary), "json"))["timeline"]["operations"] == 6
    rows = list(csv.DictReader(io.StringIO(export(timeline_document(summary), "csv"))))
    assert [row["kind"] for row in rows] == ["phase"] * 6 + ["tensor"] * 2
    assert rows[6]["name"].startswith("'=")


def test_a_name_with_half_a_surrogate_pair_can_be_printed(tmp_path):
    (path := tmp_path / "timeline.json").write_text(json.dumps(steps(1, ("a\ud800", "b"))))
    table = export(timeline_document(summarise_timeline(path)), "table", details=True)
    assert b"a?" in table.encode()
