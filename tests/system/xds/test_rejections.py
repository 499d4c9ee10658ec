"""Configuration that a real Envoy refuses."""

from prometheus_client import REGISTRY

from tests.lab import Authority, consistently, eventually
from tests.system.xds import resources as r
from tests.system.xds.plane import FLEET


def nacks(kind):
    return REGISTRY.get_sample_value("holdfast_xds_nacks_total", {"fleet": FLEET, "type": kind}) or 0


def test_a_refused_table_is_visible_is_not_resent_and_new_proxies_get_the_last_accepted(rig, tmp_path):
    plane = rig.plane(r.site("one", rig.blue), state_dir=tmp_path)
    envoy = rig.envoy()
    before = nacks("routes")
    gone = r.without(r.service("one", rig.blue))
    plane.publish(r.table("main", a="two", broken=True) | r.service("two", rig.green) | gone)
    eventually(lambda: plane.reports)
    assert "Envoy rejected routes main" in plane.reports[0] and "Duplicate entry" in plane.reports[0]
    consistently(lambda: nacks("routes") == before + 1 and envoy.get(host="a").backend == "blue", 1)
    assert plane.states() == ["rejecting"]
    assert REGISTRY.get_sample_value("holdfast_xds_rejected", {"fleet": FLEET}) == 1
    assert rig.envoy(node="second").get(host="a").backend == "blue"

    plane.close()
    restarted = rig.plane(state_dir=tmp_path, current=False)
    third = rig.envoy(node="third")
    assert third.get(host="a").backend == "blue"
    assert restarted.reports == plane.reports
    assert nacks("routes") == before + 1

    restarted.current = True
    restarted.publish(r.site("two", rig.green))
    eventually(lambda: restarted.states() == ["in sync"] * 3)
    assert envoy.get(host="a").backend == third.get(host="a").backend == "green"
    assert restarted.reports[-1] is None


def test_only_the_bad_resources_of_a_response_are_left_out(rig):
    tables = r.table("t1", a="one") | r.table("t2", a="one") | r.table("t3", a="one")
    listeners = r.http_listener(81, "t1") | r.http_listener(82, "t2") | r.http_listener(83, "t3")
    plane = rig.plane(tables | listeners | r.service("one", rig.blue))
    envoy = rig.envoy()
    plane.publish(
        r.service("two", rig.green)
        | r.cluster("invalid", timeout=-1)
        | r.table("t1", a="two")
        | r.table("t2", a="two", broken=True)
        | r.table("t3", a="two")
        | r.http_listener(84, "t3", address="not an address")
        | r.http_listener(85, "t3")
    )
    wanted = {81: "green", 82: "blue", 83: "green", 85: "green"}
    eventually(lambda: {port: envoy.get(host="a", port=port).backend for port in wanted} == wanted)
    eventually(
        lambda: {each.name for each in plane.rejections() if each.active} == {"invalid", "t2", "port-84"}
    )
    refusals = envoy.stat("update_rejected$")
    plane.publish(r.http_listener(86, "t1") | r.service("three", rig.blue) | r.table("t1", a="three"))
    eventually(lambda: envoy.get(host="a", port=86).backend == "blue")
    assert envoy.stat("update_rejected$") == refusals


def test_a_refused_key_leaves_the_old_one_in_use_and_is_never_quoted(rig, capsys):
    good, other = Authority().issue("a"), Authority().issue("a")
    https = r.http_listener(443, "main", secret="key")
    plane = rig.plane(r.site("one", rig.blue) | https | r.certificate("key", good.pem, good.key_pem))
    envoy = rig.envoy()
    plane.publish(r.certificate("key", good.pem, other.key_pem))
    eventually(lambda: plane.reports)
    for proxy in (envoy, rig.envoy(node="second")):
        assert proxy.get(host="a", tls=True).certificate == good.x509
    assert other.key_pem.splitlines()[1] not in plane.reports[0] + capsys.readouterr().out
