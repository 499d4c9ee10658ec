"""Joins a real kubelet to a lab cluster, with the scheduler and controllers that it needs."""

import contextlib
import socket
import struct
import threading
from pathlib import Path

from tests.lab import manifests as m
from tests.lab.api import Object
from tests.lab.cluster import Cluster
from tests.lab.network import HOST, LOAD_BALANCER_RANGE, SERVICE_RANGE, set_sysctl
from tests.lab.node.load_balancers import LoadBalancers
from tests.lab.node.watching import Informer, WriteQueue
from tests.lab.process import Process
from tests.lab.programs import program
from tests.lab.real_node import config, images
from tests.lab.real_node.sandbox import Sandbox, check_output
from tests.lab.waiting import eventually

NAME = "real"


class RealNode:
    """It starts with Envoy's image and the one built from this checkout, under the chart's default names."""

    def __init__(self, cluster: Cluster, directory: Path, processes: list[Process]) -> None:
        self._cluster, self._directory, self._processes = cluster, directory, processes
        self._cleanup = contextlib.ExitStack()

    def start(self) -> None:
        archives = images.default_images()
        self._sandbox = Sandbox(self._directory, NAME)
        self._cleanup.callback(self._sandbox.close)
        self.address = self._sandbox.host.address
        self._share_files()
        self._route_to_node()
        self._drop_unserved_addresses()
        self._publish_api_server()

        containerd = self._run(
            self._sandbox.process("containerd", f"--config={config.FOLDER}/containerd.toml")
        )
        containerd.wait_until(lambda: self._ctr("version"), 120, "is listening")
        for archive, names in archives.items():
            self.load_image(archive, *names)
        self._start_controllers()
        flags = [f"--config={config.FOLDER}/kubelet.yaml", f"--kubeconfig={config.KUBECONFIG}"]
        kubelet = self._run(self._sandbox.process("kubelet", *flags, f"--node-ip={self.address}"))
        kubelet.wait_until(self._is_schedulable, 180, "is ready")
        self._run(self._sandbox.process("kube-proxy", f"--config={config.FOLDER}/kube-proxy.yaml"))
        self.dns = self._run(self._sandbox.process("coredns", "-conf", f"{config.FOLDER}/Corefile"))
        self._start_load_balancer()
        eventually(lambda: self._cluster.get("ServiceAccount", "default", "default"), 120)

    def load_image(self, archive: Path, *names: str) -> None:
        """`names` are in full, with the registry."""
        with archive.open("rb") as content:
            self._sandbox.run("ctr", "--namespace=k8s.io", "images", "import", "-", stdin=content)
        if names:
            self._ctr("images", "tag", "--force", images.name_in(archive), *names)

    def running(self, pod: Object) -> dict[str, int]:
        """The id of each running container of a Pod, with its process id. It needs no API server."""
        labels = {"io.kubernetes.pod.uid": pod["metadata"]["uid"], "io.cri-containerd.kind": "container"}
        selector = ",".join(f'labels."{name}"=="{value}"' for name, value in labels.items())
        containers = self._ctr("containers", "list", "--quiet", selector).split()
        tasks = (line.split() for line in self._ctr("tasks", "list").splitlines())
        return {name: int(pid) for name, pid, state in tasks if name in containers and state == "RUNNING"}

    def kill(self, *pods: Object) -> None:
        """Kills the Pods' containers, and returns once the kubelet has started them again."""
        killed = {name for pod in pods for name in eventually(lambda pod=pod: self.running(pod))}
        for name in killed:
            self._ctr("tasks", "kill", "--signal=SIGKILL", name)
        for pod in pods:
            eventually(lambda pod=pod: self.running(pod).keys() - killed, 180, period=0.5)

    def process_status(self, pod: Object) -> dict[str, str]:
        """The fields of /proc/PID/status for the Pod's only container, as the node sees them."""
        (pid,) = self.running(pod).values()
        lines = self._sandbox.run("cat", f"/proc/{pid}/status").splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def resolves(self, name: str) -> bool:
        """Whether cluster DNS has an address for a name."""
        question = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
        with socket.socket(type=socket.SOCK_DGRAM) as resolver:
            resolver.settimeout(2)
            header = struct.pack("!6H", 1, 0, 1, 0, 0, 0)
            resolver.sendto(header + question + struct.pack("!BHH", 0, 1, 1), (self.address, 53))
            return struct.unpack_from("!6H", resolver.recv(512))[3] > 0

    def close(self) -> None:
        self._cleanup.close()

    def _run(self, process: Process) -> Process:
        self._processes.append(process)
        self._cleanup.callback(process.close)
        process.start()
        return process

    def _ctr(self, *arguments: str) -> str:
        return self._sandbox.run("ctr", "--namespace=k8s.io", *arguments)

    def _share_files(self) -> None:
        self._sandbox.share_folder(self._directory / "log", "/var/log")
        self._sandbox.share_folder(self._directory / "config", config.FOLDER)
        config.write(self._directory / "config", self._cluster.kubeconfig(), NAME, self.address)
        for name in ("kubelet", "kube-proxy", "coredns"):
            self._sandbox.share_program(program(name))

    def _route_to_node(self) -> None:
        """Service addresses stop being the lab's own, since kube-proxy serves them."""
        with self._sandbox.host.entered():
            set_sysctl("net.ipv4.ip_forward", "1")  # The CNI plugin does it only with the first Pod.
            # No ICMP redirects: they use up the rate limit that kube-proxy's refusals need.
            for link in ("all", "eth0"):
                set_sysctl(f"net.ipv4.conf.{link}.send_redirects", "0")
        for cidr in (SERVICE_RANGE, LOAD_BALANCER_RANGE):
            local = ["local", cidr, "dev", "lo"]
            check_output(["ip", "route", "delete", *local])
            self._cleanup.callback(check_output, ["ip", "route", "add", *local])
        for cidr in (SERVICE_RANGE, LOAD_BALANCER_RANGE, config.POD_RANGE):
            check_output(["ip", "route", "add", cidr, "via", self.address])
            self._cleanup.callback(check_output, ["ip", "route", "delete", cidr])

    def _drop_unserved_addresses(self) -> None:
        """Drops packets for load balancer addresses that kube-proxy has no rule for yet.

        Forwarding one would make a conntrack entry with no NAT, which every retransmission would then follow.
        The chain runs after kube-proxy's, so a Service with no endpoints still refuses.
        """
        rules = f"type filter hook forward priority 100; ip daddr {LOAD_BALANCER_RANGE} drop;"
        self._sandbox.run("nft", f"table ip lab {{ chain unserved {{ {rules} }}; }}")

    def _publish_api_server(self) -> None:
        endpoints = m.endpoint_slice("kubernetes", "default", [HOST], port=self._cluster.port)
        endpoints["ports"][0]["name"] = "https"
        self._cluster.apply(endpoints)

    def _start_controllers(self) -> None:
        common = [f"--kubeconfig={self._cluster.kubeconfig()}", "--leader-elect=false", "--secure-port=0"]
        own_flags = {
            "kube-scheduler": [],
            "kube-controller-manager": [f"--root-ca-file={self._cluster.ca_file}"],
        }
        for name, flags in own_flags.items():
            process = self._run(Process(name, [program(name), *common, *flags], self._directory))
            # With leader election, as on a real cluster, an outage makes them exit and start again.
            self._cluster.after_apiserver_start.append(process.restart)
            self._cleanup.callback(self._cluster.after_apiserver_start.remove, process.restart)

    def _is_schedulable(self) -> bool:
        node = self._cluster.get("Node", NAME)
        ready = m.condition(node, "Ready")
        return bool(node and ready and ready["status"] == "True" and not node["spec"].get("taints"))

    def _start_load_balancer(self) -> None:
        """Gives Services addresses in their status. kube-proxy does the forwarding."""
        writes, created = WriteQueue(), threading.Event()
        balancers = LoadBalancers(self._cluster, writes)

        def update() -> None:
            created.wait()
            balancers.assign(services.values())
            balancers.publish(services.values())

        services = Informer(self._cluster, "Service", update)
        created.set()
        self._cleanup.callback(writes.close)
        self._cleanup.callback(services.close)
