"""The files in deploy/, as far as they can be run without Docker, Kubernetes or Slurm."""

import argparse
import ast
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import psutil
import pytest
import yaml

from dlms_dist.cli.ops import add_commands
from dlms_dist.deployment.addresses import resolve
from dlms_dist.deployment.clients import connect
from dlms_dist.deployment.tls import make_certificates
from tests import rigs

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls"))


def parse(command):
    parser = argparse.ArgumentParser()
    add_commands(parser.add_subparsers())
    assert Path(command[0]).name == "dlms"
    return parser.parse_args(command[1:])


def test_the_image_has_what_the_build_needs():
    text = (DEPLOY / "Dockerfile").read_text()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", text, re.M) for name in line.split()}
    assert copied == {"pyproject.toml", project["readme"], "dlms_dist"}
    assert copied == set(re.findall(r"!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text()))
    assert f"FROM python:{project['requires-python'].removeprefix('>=')}-" in text
    extras = re.search(r"EXTRAS=(.*)", text)[1].split(",")
    assert set(extras) <= project["optional-dependencies"].keys()


def test_every_package_that_the_product_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = chain(project["dependencies"], *(extras[name] for name in extras.keys() - {"dev"}))
    declared = {re.match(r"[\w-]+", line)[0] for line in wanted}
    imported = set()
    for file in chain(ROOT.glob("dlms_dist/**/*.py"), DEPLOY.glob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    modules = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    homes = packages_distributions()
    needed = {homes.get(name, [name])[0].lower().replace("_", "-") for name in modules}
    assert needed - declared == {"dlms-dist"}


def test_compose_uses_tls_and_publishes_on_loopback_only(tls):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    scheduler, worker = (parse(services[name]["command"]) for name in ("scheduler", "worker"))
    port = resolve(scheduler.address, tls)[0].rpartition(":")[2]
    assert resolve(worker.address, tls)[0] == f"tls://scheduler:{port}"
    for name in ("scheduler", "worker", "jupyter"):
        assert f"tls:{services[name]['environment']['DLMS_TLS']}:ro" in services[name]["volumes"]
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in published} == {"127.0.0.1"}


def test_kubernetes_workers_find_the_service_over_tls(tls):
    cluster = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())
    commands = []
    for role in ("scheduler", "worker"):
        (container,) = cluster["spec"][role]["spec"]["containers"]
        commands.append(parse(container["command"]))
        assert commands[-1].tls == container["volumeMounts"][0]["mountPath"]
    (service,) = cluster["spec"]["scheduler"]["service"]["ports"]
    scheduler, worker = (resolve(command.address, tls)[0] for command in commands)
    assert scheduler == f"tls://0.0.0.0:{service['port']}"
    assert worker == f"tls://{cluster['metadata']['name']}-scheduler:{service['port']}"
    assert commands[0].dashboard.startswith("127.0.0.1:")


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_the_units_start_real_commands_with_tls(role):
    text = (DEPLOY / f"hosts/dlms-{role}.service").read_text()
    command = shlex.split(re.search(r"ExecStart=(.*)", text)[1])
    assert command[1] == role
    assert parse(command).tls


def test_the_slurm_script_brings_up_a_worker_and_cancels_its_job(tls, tmp_path, monkeypatch):
    if not find_spec("dask_jobqueue"):  # importing it would take over this process's Ctrl-C
        pytest.skip("needs the slurm extra")
    # Stand-ins for Slurm, which pass the job's script back to this test.
    for name, body in (
        ("sbatch", 'cp "$1" draft && mv draft job.sh && echo 7'),
        ("scancel", 'echo "$1" > cancelled'),
    ):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    loopback = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))
    flags = ["--tls", tls, "--interface", loopback, "--jobs", 1, "--cores", 1, "--memory", "1GB"]
    with rigs.children(tmp_path / "log") as start:
        script = [sys.executable, DEPLOY / "slurm.py"]
        head = start(*script, *flags, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        with head.stdout:
            address = head.stdout.readline().split()[1]
        rigs.wait_until((tmp_path / "job.sh").exists, "the job")
        job = start("bash", "job.sh", cwd=tmp_path)
        with connect(address, tls) as client:
            client.wait_for_workers(1, timeout=120)
            assert client.submit(abs, -2).result() == 2
        places = rigs.listening(*rigs.family(head), *rigs.family(job))
        assert {host for host, _ in places} == {"127.0.0.1"}
        head.terminate()
        assert head.wait(60) == 0
    assert (tmp_path / "cancelled").read_text() == "7\n"
