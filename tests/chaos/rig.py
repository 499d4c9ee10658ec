"""Three replicas, each behind its own relay, and two proxies that may reach any of them."""

import contextlib
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from tests.chaos.observers import ProxyObserver, ReplicaObserver, status_writes, writes_out_of_turn
from tests.chaos.timeline import Timeline
from tests.chaos.workload import GATEWAY, NAMESPACE, Workload
from tests.lab import Lab, eventually
from tests.lab import manifests as m

REPLICAS, PROXIES = 3, 2
LEASE = (4, 3, 0.5)
# A half-open xDS connection alone takes Envoy 15 s to notice.
CONVERGENCE_LIMIT = 45


class Rig:
    def __init__(self, lab: Lab, timeline: Timeline) -> None:
        self.timeline = timeline
        self.cluster = lab.cluster()
        self.workload = lab.own(Workload(lab, self.cluster))
        self.relays = [lab.relay(self.cluster) for _ in range(REPLICAS)]
        self.replicas = [
            lab.replica(relay, identity=f"replica-{number}", lease=LEASE, wait=False)
            for number, relay in enumerate(self.relays)
        ]
        self.balancers = [
            lab.balancer(*self.replicas[number:], *self.replicas[:number]) for number in range(PROXIES)
        ]
        self.proxies: list[ProxyObserver] = []
        for number, (balancer, ads) in enumerate(zip(self.balancers, ("delta", "sotw"), strict=True)):
            envoy = lab.envoy(balancer, gateway=f"{NAMESPACE}/{GATEWAY}", ads=ads, wait=False)
            envoy.name = f"proxy-{number} ({ads})"
            self.proxies.append(lab.own(ProxyObserver(envoy, self.workload.authority, timeline)))
        for replica in self.replicas:
            replica.wait_ready()
        self.watchers = [ReplicaObserver(replica, timeline) for replica in self.replicas]
        self._stopped = threading.Event()
        polls = [(proxy.poll, 0.1) for proxy in self.proxies] + [(each.poll, 1) for each in self.watchers]
        self._threads = [threading.Thread(target=self._repeat, args=poll, daemon=True) for poll in polls]
        for thread in self._threads:
            thread.start()

    def converge(self) -> float:
        """With every fault healed, checks that all catch up. Returns the seconds that proxies took."""
        self.workload.close()
        self.cluster.wait_ready()
        self._advance()
        started = time.monotonic()
        self._expect("proxies serve the latest objects", self._proxies_are_current)
        took = time.monotonic() - started
        self._expect("status is current", self._status_is_current)
        self._expect("one replica leads", lambda: sum(replica.leading for replica in self.replicas) == 1)
        everyone = [balancer.targets for balancer in self.balancers]
        for replica in self.replicas:
            for balancer in self.balancers:
                balancer.targets = [replica]
                balancer.drop()
            self._advance()
            self._expect(f"{replica} serves the latest objects", self._proxies_are_current)
        for balancer, targets in zip(self.balancers, everyone, strict=True):
            balancer.targets = targets
        self.balancers[0].drop()
        return took

    def check_writers(self) -> int:
        """Returns the number of status writes that it checked."""
        sent = {
            each.identity: list(relay.requests)
            for each, relay in zip(self.replicas, self.relays, strict=True)
        }
        for writer, leader, write in writes_out_of_turn(sent):
            self.timeline.broken("one writer", f"{writer} wrote {write.path} while {leader} led", write.time)
        return sum(len(status_writes(requests)) for requests in sent.values())

    def close(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join()
        for proxy in self.proxies:
            proxy.close()

    def _advance(self) -> None:
        eventually(lambda: self.workload.advance() is None, 60)

    def _proxies_are_current(self) -> bool:
        hosts = self.workload.passing_hosts()
        for proxy in self.proxies:
            numbers = dict(proxy.numbers)
            assert list(numbers.values()) == [self.workload.step] * 3, f"{proxy.envoy} is at {numbers}"
            assert {host: proxy.envoy.get(host=host).status for host in hosts} == hosts, proxy.envoy
        return True

    def _status_is_current(self) -> bool:
        for route in self.cluster.list("HTTPRoute", NAMESPACE):
            assert m.is_current(route) and m.is_current(route, "ResolvedRefs"), route.get("status")
        return m.is_current(self.cluster.get("Gateway", GATEWAY, NAMESPACE), "Programmed")

    def _expect(self, what: str, condition: Callable[[], bool]) -> None:
        try:
            eventually(condition, CONVERGENCE_LIMIT, message=f"{what} (step {self.workload.step})")
        except AssertionError as error:
            self.timeline.broken("all converge", str(error))

    def _repeat(self, poll: Callable[[], None], period: float) -> None:
        with self.guarded("an observer"):
            while not self._stopped.wait(period):
                poll()

    @contextlib.contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        """A thread that dies must fail the run, or the run would pass by seeing nothing."""
        try:
            yield
        except Exception:
            self.timeline.broken("the run itself", f"{what} failed:\n{traceback.format_exc()}")
