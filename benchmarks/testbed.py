"""A real `dask scheduler` and `dask worker` processes, and ways to harm them.

They listen on loopback. With `namespaces=True` each worker is instead a host of its own, in a
network namespace, joined by a bridge to a hub where the scheduler and coordinators run. Those
namespaces have no route to anything else.

Most processes are forked from a server that has Dask and the kernels loaded, which saves each of
them seconds of CPU. One that needs an environment of its own starts afresh.
"""

import ctypes
import ipaddress
import itertools
import multiprocessing
import os
import pkgutil
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

CHECKOUT = Path(__file__).resolve().parents[1]
DASK = [sys.executable, "-m", "dask"]
SUBNET = ipaddress.ip_network("10.99.0.0/16")  # a long soak starts hundreds of hosts
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["benchmarks.preloaded"])


def can_make_namespaces() -> bool:
    trial = ["unshare", "--net", "--mount", "ip", "link", "add", "trial", "type", "bridge"]
    return (
        bool(shutil.which("unshare")) and not subprocess.run(trial, capture_output=True).returncode
    )


def wait_until(condition: Callable[[], Any], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.05)


def _ip(namespace: str, words: str) -> None:
    subprocess.run(["ip", "-n", namespace, *words.split()], check=True)


class Forked(FORKS.Process):
    """With those methods of `subprocess.Popen` that the testbed uses."""

    def poll(self) -> int | None:
        return self.exitcode

    def wait(self, seconds: float | None = None) -> None:
        self.join(seconds)
        if self.is_alive():
            raise TimeoutError(f"Waited {seconds} s for process {self.pid} to end.")

    def send_signal(self, number: int) -> None:
        if self.is_alive():
            os.kill(self.pid, number)


def _begin(namespace: str | None, variables: dict[str, str], log: Path, *call: Any) -> None:
    import dask.config

    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if namespace:
        with open(f"/run/netns/{namespace}") as file:
            if ctypes.CDLL(None).setns(file.fileno(), 0):
                raise OSError(f"cannot enter {namespace}")
    os.environ.clear()
    os.environ.update(variables)
    dask.config.refresh()
    call[0](*call[1:])


def _dask(command: str, *words: str) -> None:
    pkgutil.resolve_name(f"distributed.cli.dask_{command}:main")(words)


def _retire(scheduler: str, worker: str) -> None:
    from distributed import Client

    with Client(scheduler) as client:
        client.retire_workers([worker])


@dataclass(eq=False)
class Host:
    ip: str
    namespace: str | None = None
    cable: str | None = None  # its link's name on the hub


@dataclass(eq=False)
class WorkerProcess:
    process: subprocess.Popen | Forked
    host: Host
    address: str
    log: Path

    def has_joined(self) -> bool:
        return "Registered to" in self.log.read_text()


class Testbed:
    __test__ = False  # for pytest, which collects classes by name

    def __init__(
        self,
        folder: Path,
        namespaces: bool = False,
        protocol: str = "tcp",
        environment: dict[str, str] | None = None,
    ) -> None:
        self.folder = folder
        self.namespaces = namespaces
        self.protocol = protocol
        self.environment = environment or {}
        self.workers: list[WorkerProcess] = []
        self._numbers = itertools.count(1)
        self._hosts = SUBNET.hosts()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self.hub = self._add_hub()
            self._start_scheduler()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _add_namespace(self) -> Host:
        name = f"hotdist-{uuid.uuid4().hex[:8]}"
        subprocess.run(["ip", "netns", "add", name], check=True)
        self._cleanup.callback(subprocess.run, ["ip", "netns", "delete", name])
        _ip(name, "link set lo up")
        return Host(str(next(self._hosts)), name)

    def _add_hub(self) -> Host:
        if not self.namespaces:
            return Host("127.0.0.1")
        hub = self._add_namespace()
        _ip(hub.namespace, "link add switch type bridge")
        _ip(hub.namespace, f"address add {hub.ip}/{SUBNET.prefixlen} dev switch")
        _ip(hub.namespace, "link set switch up")
        return hub

    def _add_host(self) -> Host:
        if not self.namespaces:
            return self.hub
        host = self._add_namespace()
        host.cable = f"cable{next(self._numbers)}"
        hub = self.hub.namespace
        _ip(hub, f"link add {host.cable} type veth peer name eth0 netns {host.namespace}")
        _ip(hub, f"link set {host.cable} master switch up")
        _ip(host.namespace, f"address add {host.ip}/{SUBNET.prefixlen} dev eth0")
        _ip(host.namespace, "link set eth0 up")
        return host

    def launch(
        self,
        command: Sequence[Any],
        host: Host | None = None,
        environment: dict[str, str] | None = None,
        **options: Any,
    ) -> subprocess.Popen:
        """Start a command, on the hub unless told otherwise. It is killed with the testbed."""
        namespace = (host or self.hub).namespace
        prefix = ["ip", "netns", "exec", namespace] if namespace else []
        variables = self._variables() | (environment or {})
        return self._own(subprocess.Popen([*prefix, *map(str, command)], env=variables, **options))

    def fork(self, *call: Any, log: Path, host: Host | None = None) -> Forked:
        """As `launch`, for a function and its arguments."""
        log.touch()
        place = (host or self.hub).namespace, self._variables(), log
        process = Forked(target=_begin, args=(*place, *call))
        process.start()
        return self._own(process)

    def _variables(self) -> dict[str, str]:
        own = {"PYTHONPATH": str(CHECKOUT), "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        return {**os.environ, **own, **self.environment}

    def _own(self, process: Any) -> Any:
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def _serve(
        self, words: Sequence[Any], host: Host, port: int, **options: Any
    ) -> tuple[subprocess.Popen | Forked, Path]:
        log = self.folder / f"{words[0]}-{next(self._numbers)}.log"
        quiet = ["--no-dashboard", "--dashboard-address", f"{host.ip}:0"]
        place = ["--protocol", self.protocol, "--host", host.ip]
        place += ["--port" if words[0] == "scheduler" else "--worker-port", port]
        if not (options or self.environment):
            return self.fork(_dask, *map(str, [*words, *place, *quiet]), log=log, host=host), log
        with log.open("wb") as file:
            command = [*DASK, *words, *place, *quiet]
            return self.launch(command, host, stdout=file, stderr=file, **options), log

    def _start_scheduler(self, **options: Any) -> None:
        port = _free_port()
        self.scheduler, log = self._serve(["scheduler"], self.hub, port, **options)
        self.address = f"{self.protocol}://{self.hub.ip}:{port}"
        wait_until(lambda: "Scheduler at" in log.read_text(), f"the scheduler; see {log}")

    def replace_scheduler(self, **options: Any) -> None:
        """Kill the scheduler and its workers, and start one at another address."""
        self.scheduler.kill()
        self.have_workers(0)
        self._start_scheduler(**options)

    def start_worker(
        self,
        memory: str = "2GB",
        instead_of: WorkerProcess | None = None,
        host: Host | None = None,
        **options: Any,
    ) -> WorkerProcess:
        """Start a worker, at the address of a dead one if that is given, and do not wait for it."""
        host = instead_of.host if instead_of else host or self._add_host()
        port = int(instead_of.address.rpartition(":")[2]) if instead_of else _free_port()
        words = ["worker", self.address, "--no-nanny", "--nthreads", 1, "--memory-limit", memory]
        process, log = self._serve(words, host, port, **options)
        self.workers.append(
            WorkerProcess(process, host, f"{self.protocol}://{host.ip}:{port}", log)
        )
        return self.workers[-1]

    def have_workers(self, count: int, **options: Any) -> list[WorkerProcess]:
        """Start or kill workers until exactly `count` have joined."""
        self.workers = [worker for worker in self.workers if worker.process.poll() is None]
        for worker in self.workers[count:]:
            self.kill(worker)
        while len(self.workers) < count:
            self.start_worker(**options)
        for worker in self.workers:
            wait_until(worker.has_joined, f"a worker; see {worker.log}")
        return list(self.workers)

    def kill(self, worker: WorkerProcess) -> None:
        worker.process.kill()
        worker.process.wait()
        self.workers.remove(worker)

    def retire(self, worker: WorkerProcess) -> None:
        self.fork(_retire, self.address, worker.address, log=self.folder / "retire.log").wait(60)
        worker.process.wait(60)
        self.workers.remove(worker)

    def freeze(self, worker: WorkerProcess) -> None:
        worker.process.send_signal(signal.SIGSTOP)

    def thaw(self, worker: WorkerProcess) -> None:
        worker.process.send_signal(signal.SIGCONT)

    def plug(self, worker: WorkerProcess, connected: bool) -> None:
        """Take a worker's host off the bridge, so that its packets vanish, or put it back."""
        master = "master switch" if connected else "nomaster"
        _ip(self.hub.namespace, f"link set {worker.host.cable} {master}")

    def isolate_workers(self, isolated: bool) -> None:
        """Drop packets between workers, and let those to and from the hub through."""
        for worker in self.workers:
            state = "on" if isolated else "off"
            _ip(
                self.hub.namespace,
                f"link set {worker.host.cable} type bridge_slave isolated {state}",
            )


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
