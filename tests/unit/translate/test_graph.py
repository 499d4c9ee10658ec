from controlplane.translate.graph import Graph, Index, Output, Table, Values


def settle(graph):
    return sum(1 for _ in graph.settle())


def test_an_equal_result_wakes_no_later_stage():
    graph = Graph()
    numbers = Values(graph)
    parity = Table(graph, lambda key: numbers.get(key) % 2, numbers)
    Table(graph, parity.get, parity)
    numbers.set("a", 1)
    assert settle(graph) == 2
    numbers.set("a", 3)
    assert settle(graph) == 1


def test_a_stage_is_woken_only_by_what_it_last_read():
    graph = Graph()
    pointers, targets = Values(graph), Values(graph)
    followed = Table(graph, lambda key: targets.get(pointers.get(key)), pointers)
    pointers.set("p", "old")
    settle(graph)
    pointers.set("p", "new")
    settle(graph)
    targets.set("old", 1)
    assert settle(graph) == 0
    targets.set("new", 2)
    settle(graph)
    assert followed.current == {"p": 2}


def test_an_indexed_value_stays_until_its_last_emitter_goes():
    graph = Graph()
    users, used = Values(graph), Index(graph)
    Table(graph, lambda key: users.get(key) and used.emit("service", "port"), users)
    for user, present, expected in [("a", 1, 1), ("b", 1, 1), ("a", None, 1), ("b", None, 0)]:
        users.set(user, present)
        settle(graph)
        assert len(used.get("service")) == expected


def test_an_output_survives_a_change_of_emitter_and_logs_net_changes_only():
    graph = Graph()
    owners, output = Values(graph), Output(graph, log_changes=True)
    Table(graph, lambda key: owners.get(key) and output.emit("site", "value"), owners)
    owners.set("old", True)
    settle(graph)
    assert output.take_changes() == {"site": "value"}
    for arriving, leaving in [("new", "old"), ("old", "new")]:
        owners.set(arriving, True)
        owners.set(leaving, None)
        settle(graph)
        assert (output.current, output.take_changes()) == ({"site": "value"}, {})


def test_a_stage_that_raises_keeps_its_last_result_and_spares_other_keys():
    graph = Graph()
    numbers = Values(graph)
    inverse = Table(graph, lambda key: 1 / numbers.get(key), numbers)
    numbers.set("a", 2)
    settle(graph)
    numbers.set("a", 0)
    numbers.set("b", 4)
    settle(graph)
    assert inverse.current == {"a": 0.5, "b": 0.25}
    assert [(key, type(error)) for key, error in graph.failures] == [("a", ZeroDivisionError)]
