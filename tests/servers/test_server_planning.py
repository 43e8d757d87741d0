"""Where parameter servers go, what is refused, and what reports make of them."""

import json

import pytest
from click.testing import CliRunner

from tests.machines import machine, plan
from tests.records import make_record, make_repeats, save_records
from tfdist.analysis.equal_work import learning_key
from tfdist.analysis.prediction.forecast import predict
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.cli.main import cli
from tfdist.launch.cluster_environment import detect_member
from tfdist.launch.external import ExternalLauncher
from tfdist.launch.local import LocalLauncher
from tfdist.launch.placement import spread_servers
from tfdist.launch.rendezvous import Seat, rendezvous_variables
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_run, point_id
from tfdist.study.settle import settle_one
from tfdist.study.tune_layouts import layouts
from tfdist.util.errors import InfeasibleError
from tfdist.util.network import Place

SERVED = {"strategy": "parameter-server"}
CLUSTER = {"ps": ["s:1", "b:2"], "worker": ["b:1"], "chief": ["a:1"]}


def test_servers_take_their_share_of_the_cores_at_every_point_of_a_study():
    runs = plan(strategy=["parameter-server", "horovod"], devices=[1, 2], parameter_servers=2)
    found = [(run.layout.workers, run.layout.servers, run.layout.threads) for run in runs]
    assert found == [(1, 2, 2), (2, 2, 2), (1, 0, 2), (2, 0, 2)]


@pytest.mark.parametrize(
    ("servers", "nodes", "apart", "expected"),
    [(1, 3, 0, [0, 0, 1]), (5, 3, 0, [1, 2, 2]), (3, 1, 0, [3]), (2, 2, 2, [0, 0, 1, 1])],
)
def test_servers_are_spread_away_from_the_chief(servers, nodes, apart, expected):
    assert spread_servers(servers, nodes, apart) == expected


def test_a_server_beside_a_worker_is_told_the_whole_cluster():
    job = plan(**SERVED, devices=2, parameter_servers=2)[0].job
    seats = [Seat("a", Place("a", ""), [0, 2], [1, 2]), Seat("b", Place("b", ""), [1, 3], [1, 2])]
    assert json.loads(rendezvous_variables(job, seats, seats[0], 2)["TF_CONFIG"]) == {
        "cluster": {"worker": ["a:1", "b:1"], "ps": ["a:2", "b:2"]},
        "task": {"type": "ps", "index": 0},
    }


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"trainer": "fit"}, "Use --trainer builtin"),
        ({"deterministic": True, "devices": 2}, "cannot be --deterministic"),
        ({"separate_servers": True}, "needs more machines"),
        ({"allreduce_bytes": 4096}, "no all-reduce"),
    ],
)
def test_what_servers_cannot_do_is_refused(options, reason):
    assert reason in plan(**SERVED, **options)[0].reason


def joined(kind, index=0, cluster=CLUSTER, on=None, **options):
    config = json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})
    launcher = ExternalLauncher(on or machine(), detect_member({"TF_CONFIG": config}))
    spec = settle_one(make_spec(SERVED | options), launcher, print)
    return launcher.member, plan_run(spec, launcher, print).layout


@pytest.mark.parametrize(
    ("kind", "index", "rank", "local_rank", "threads"),
    [("chief", 0, 0, 0, 8), ("worker", 0, 1, 0, 4), ("ps", 0, 2, 0, 8), ("ps", 1, 3, 1, 4)],
)
def test_tf_config_places_workers_and_servers(kind, index, rank, local_rank, threads, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)  # So no process seems bound to a few cores.
    member, layout = joined(kind, index)
    assert (member.rank, member.local_rank, layout.threads) == (rank, local_rank, threads)
    assert (layout.devices, layout.nodes, layout.servers, layout.server_nodes) == (2, 2, 2, 1)


def test_runs_on_other_servers_have_other_ids():
    spec = make_spec(SERVED)
    clusters = [CLUSTER | {"ps": ps} for ps in (["b:2"], ["s:1"], ["b:2", "b:3"])]
    assert len({point_id(spec, joined("chief", cluster=one)[1]) for one in clusters}) == 3


def test_the_tuner_leaves_cores_for_the_servers():
    asked = make_spec(SERVED | {"parameter_servers": 2, "device_type": "cpu"})
    found = {(one.devices, one.threads) for one in layouts(asked, {}, LocalLauncher(machine()))}
    assert found == {(1, 2), (2, 2), (6, 1)}


def test_a_servers_machine_needs_no_gpu_data_or_module():
    needs = {"device_type": "gpu", "dataset": "folder", "data_dir": "/absent", "model": "absent:f"}
    layout = joined("ps", global_batch_size=16, **needs)[1]
    assert (layout.device_type, layout.batch_size) == ("cpu", 8)


@pytest.mark.parametrize(
    ("kind", "cluster", "options", "reason"),
    [
        ("worker", CLUSTER, {"strategy": "auto"}, "Use --strategy parameter-server"),
        ("ps", CLUSTER, {"strategy": "multiworker"}, "uses no parameter servers"),
        ("worker", {"worker": ["a:1", "b:1"]}, {}, "has no ps task"),
        ("worker", CLUSTER, {"parameter_servers": 3}, "is 3, and TF_CONFIG has 2"),
    ],
)
def test_tf_config_must_fit_the_strategy(kind, cluster, options, reason):
    with pytest.raises(InfeasibleError) as refusal:
        joined(kind, cluster=cluster, **options)
    assert reason in refusal.value.reason


def served(devices=2, staleness=(2, 6, 2), **layout):
    layout = {"workers": devices, "servers": 1} | layout
    effective = {"reproducible": devices == 1}
    record = make_record(**SERVED, devices=devices, layout=layout, effective=effective)
    closing = record.closing.model_copy(update={"staleness": list(staleness)})
    return record.model_copy(update={"closing": closing})


@pytest.mark.parametrize(
    ("price", "usd", "note"),
    [
        ({"price_per_node_hour": 0.5}, 1.5, "billed as a worker's"),
        ({"instance": "aws:p3.16xlarge"}, 3 * 24.48, "billed as a worker's"),
        ({"price_per_gpu_hour": 2.0}, 4, "leaves out the servers' machines"),
    ],
)
def test_the_servers_machines_are_billed(price, usd, note):
    (row,) = summarise([served(servers=2, server_nodes=2)], pricing=Pricing.of(**price)).rows()
    assert row["usd_per_hour"] == pytest.approx(usd)
    assert note in " ".join(row["notes"])


def test_a_recommendation_pays_for_the_servers_and_asks_for_them(tmp_path):
    save_records([served(servers=2, server_nodes=2)], tmp_path)
    flags = ["--epochs", "10", "--price-per-node-hour", "3600", "--format", "json"]
    done = CliRunner().invoke(cli, ["recommend", str(tmp_path), *flags])
    (setup,) = json.loads(done.stdout)["options"]
    assert setup["cost_usd"] == pytest.approx(3 * setup["seconds"])
    assert "--parameter-servers 2 --separate-servers" in setup["command"]
    assert "It needs 3 nodes" in " ".join(setup["warnings"])


def test_a_report_gives_the_staleness_and_says_that_weights_are_not_reproducible():
    alone, both = summarise([served(1, [10]), served(2, [1, 6, 3])]).rows()
    assert (alone["staleness"], alone["reproducible"]) == (0, True)
    assert (both["staleness"], both["reproducible"]) == (pytest.approx(1.2), False)
    assert [("not reproducible" in " ".join(row["notes"])) for row in (alone, both)] == [0, 1]
    assert both["efficiency"] == pytest.approx(1)


def test_clusters_with_other_servers_are_other_series():
    points = summarise([served(1), served(2, servers=2)]).points
    assert len({point.series for point in points}) == 2


def test_a_synchronous_runs_accuracy_does_not_carry_over():
    records = [served(), make_record(devices=2), make_record(devices=2, strategy="horovod")]
    keys = {point.strategy: learning_key(point) for point in summarise(records).points}
    assert keys["mirrored"] == keys["horovod"] != keys["parameter-server"]


def test_it_is_not_predicted_as_a_ring():
    rings = [record for devices in (1, 2, 4) for record in make_repeats([0.1], devices=devices)]
    outlook = predict(summarise([served(1), served(2), served(4), *rings]).points, [8])
    assert [one.basis.strategy for one in outlook.predictions] == ["mirrored"]
    assert "is asynchronous" in outlook.refusals[0].cause
