from tests.chaos.run import run


def test_a_short_chaos_run_breaks_no_invariant(lab):
    # This seed hits the API server, links, replicas, proxies and xDS connections within 20 s.
    outcome = run(lab, seed=64, seconds=20, pace=3)
    assert outcome.violations == []
    assert outcome.faults >= 10
    assert outcome.steps > 4 and outcome.requests > 100 and outcome.status_writes > 0
