"""The Dockerfile's own commands, run without a container engine, with a temporary folder for /opt."""

import json
import os
import shutil
import sys
from pathlib import Path

from tests.lab import eventually, fetch, free_port, run_outside

ROOT = Path(__file__).parents[3]


def stages():
    found = []
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "FROM":
            found.append([])
        elif found and instruction.isupper():
            found[-1].append((instruction, rest))
    return found


def variables(stage):
    return dict(
        pair.split("=", 1) for instruction, rest in stage if instruction == "ENV" for pair in rest.split()
    )


def run_build_stage(stage, opt, source):
    # `python` must be a bare interpreter, as in the base image.
    (opt / "bin").mkdir(parents=True)
    (opt / "bin/python").symlink_to(Path(sys.executable).resolve())
    environment = variables(stage) | {"PATH": f"{opt}/bin:{os.defpath}", "VIRTUAL_ENV": "", "PYTHONPATH": ""}
    source.mkdir()
    for instruction, rest in stage:
        if instruction == "COPY":
            for name in rest.split()[:-1]:
                assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
                if (ROOT / name).is_dir():
                    shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    shutil.copy(ROOT / name, source)
        elif instruction == "RUN":
            result = run_outside(["sh", "-c", rest.replace("/opt/", f"{opt}/")], cwd=source, env=environment)
            assert result.returncode == 0, f"{rest}\n{result.stderr}"


def test_what_the_image_installs_starts_and_writes_nothing_to_its_root(lab, cluster, namespace):
    build, final = stages()
    opt, source = lab.directory / "opt", lab.directory / "src"
    run_build_stage(build, opt, source)
    shutil.rmtree(source)
    shutil.rmtree(opt / "uv")
    installed = set(opt.rglob("*"))
    assert any(opt.glob("holdfast/lib/*/site-packages/controlplane/__pycache__/daemon.*.pyc"))

    image = dict(final)
    assert image["USER"] == "65532:65532"
    port = free_port()
    environment = variables(final) | {
        "PATH": variables(final)["PATH"].replace("/opt/", f"{opt}/").replace("$PATH", os.defpath),
        "HOLDFAST_KUBECONFIG": cluster.kubeconfig("holdfast"),
        "HOLDFAST_NAMESPACE": namespace,
        "HOLDFAST_HTTP_ADDRESS": f"127.0.0.1:{port}",
        "HOLDFAST_XDS_ADDRESS": f"127.0.0.1:{free_port()}",
        "HOLDFAST_GATEWAY_CONTROLLER": "holdfast.dev/image-test",
        "HOLDFAST_INGRESS_CONTROLLER": "holdfast.dev/image-test",
    }
    command = json.loads(image["ENTRYPOINT"]) + json.loads(image["CMD"])
    replica = lab.spawn("image", ["env", "-i", *(f"{k}={v}" for k, v in environment.items()), *command])
    eventually(lambda: not replica.running or fetch("127.0.0.1", port, "/readyz").status == 200, 60)
    assert replica.running
    assert replica.terminate() == 0
    assert set(opt.rglob("*")) == installed
