"""Which workers can be given work, from the scheduler's view of their heartbeats.

Dask drops a silent worker only after five minutes. Here it is set aside after `silence_seconds`,
but not closed, since the cluster may be shared; if it speaks again, it joins again.
"""

import asyncio
import logging
import pkgutil
import time
from dataclasses import dataclass
from typing import Any

from distributed import Client

import hotdist
from hotdist.errors import ClusterError
from hotdist.settings.cluster import ClusterSettings
from hotdist.storage import redact

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25


class Stopwatch:
    """Counts time in which this process ran, so that its own pauses are not blamed on others."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._read_at = time.monotonic()

    def read(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._read_at, 4 * POLL_SECONDS)
        self._read_at = now
        return self._seconds


@dataclass(eq=False)
class Member:
    """A worker for as long as it is usable without a break."""

    address: str
    host: str
    threads: int
    memory_limit: int  # the lower of Dask's and --worker-memory; 0 if there is neither
    lost: str | None = None  # why, as the end of a sentence


class _Candidate:
    """A worker that the scheduler lists."""

    def __init__(self) -> None:
        self.last_seen = None
        self.silent = Stopwatch()
        self.stuck = Stopwatch()
        self.listed = Stopwatch()
        self.vetting: asyncio.Task[str | None] | None = None
        self.member: Member | None = None
        self.obstacle: str | None = None

    def observe(self, report: dict[str, Any], patience: float) -> str | None:
        """Return what keeps the worker from working, if anything does."""
        if report["last_seen"] != self.last_seen:
            self.last_seen, self.silent = report["last_seen"], Stopwatch()
        busy = report["metrics"].get("task_counts", {}).get("executing")
        if report["status"] != "paused" or busy:
            self.stuck = Stopwatch()
        if self.silent.read() > patience:
            return f"has been silent for {patience:g} s"
        if self.stuck.read() > patience:
            return "is paused for lack of memory"
        return None if report["status"] in ("init", "running", "paused") else "is retiring"


class Roster:
    """Lives on the client's event loop."""

    def __init__(self, client: Client, settings: ClusterSettings, patience: float) -> None:
        self._client = client
        self._settings = settings
        self._patience = patience
        self._candidates: dict[str, _Candidate] = {}
        self._changed = asyncio.Event()
        self._began = False
        self._polls = 0
        self.failure: str | None = None

    @property
    def members(self) -> list[Member]:
        return [each.member for each in list(self._candidates.values()) if each.member]

    async def watch(self) -> None:
        """Poll the scheduler until it is lost."""
        try:
            while (reports := await self._ask_scheduler()) is not None:
                self._update(reports)
                vetting = [each.vetting for each in self._undecided() if each.vetting]
                if vetting:
                    await asyncio.wait(vetting, timeout=POLL_SECONDS)
                else:
                    await asyncio.sleep(POLL_SECONDS)
        finally:
            self.failure = redact(
                f"Lost the scheduler at {self._settings.scheduler or 'this machine'}: it has "
                f"closed, or has not answered for {self._patience:g} s (--silence-seconds)."
            )
            for candidate in self._candidates.values():
                if candidate.vetting:
                    candidate.vetting.cancel()

    async def _ask_scheduler(self) -> dict[str, dict[str, Any]] | None:
        async def ask() -> dict[str, dict[str, Any]]:
            while True:
                try:
                    if self._client.status == "running":
                        return (await self._client.scheduler.identity(n_workers=-1))["workers"]
                except (OSError, RuntimeError) as error:
                    logger.debug("The scheduler did not answer: %r", error)
                await asyncio.sleep(POLL_SECONDS)

        asking, waited = asyncio.create_task(ask()), Stopwatch()
        try:
            while waited.read() <= self._patience and self._client.status != "closed":
                if (await asyncio.wait([asking], timeout=POLL_SECONDS))[0]:
                    return asking.result()
            return None
        finally:
            asking.cancel()

    def _update(self, reports: dict[str, dict[str, Any]]) -> None:
        for address in self._candidates.keys() - reports.keys():
            self._set_aside(address, "has left")
            del self._candidates[address]
        for address, report in reports.items():
            candidate = self._candidates.setdefault(address, _Candidate())
            obstacle = candidate.observe(report, self._patience) or self._vet(address, candidate)
            if obstacle:
                self._set_aside(address, obstacle)
            elif not candidate.member and candidate.vetting and candidate.vetting.done():
                candidate.obstacle = None
                limits = [report["memory_limit"], self._settings.worker_memory]
                limit = int(min(filter(None, limits), default=0))
                candidate.member = Member(address, report["host"], report["nthreads"], limit)
                if self._began:
                    logger.info("Worker %s has joined.", address)
        self._polls += 1
        self._changed.set()
        self._changed = asyncio.Event()

    def _vet(self, address: str, candidate: _Candidate) -> str | None:
        if candidate.vetting is None:
            candidate.vetting = asyncio.create_task(self._compare_versions(address))
        if candidate.vetting.done():
            return candidate.vetting.result()
        late = candidate.listed.read() > self._patience
        return "cannot be reached from the scheduler" if late else None

    async def _compare_versions(self, address: str) -> str | None:
        if self._settings.scheduler is None:
            return None  # started from this very installation
        while address in self._candidates:
            try:
                answers = await self._client.run(
                    pkgutil.resolve_name, "hotdist:__version__", workers=[address]
                )
            except (ImportError, AttributeError):
                return "does not have hotdist installed"
            except Exception as error:
                logger.debug("Worker %s did not give its version: %r", address, error)
                await asyncio.sleep(POLL_SECONDS)
            else:
                theirs = answers[address]
                return None if theirs == hotdist.__version__ else f"has hotdist {theirs}"
        return None

    def _set_aside(self, address: str, reason: str) -> None:
        candidate = self._candidates[address]
        if self._began and (candidate.member or not candidate.obstacle):
            logger.warning("Worker %s %s. Going on without it.", address, reason)
        if candidate.member:
            candidate.member.lost = reason
        candidate.member, candidate.obstacle = None, reason

    def _undecided(self) -> list[_Candidate]:
        return [each for each in self._candidates.values() if not (each.member or each.obstacle)]

    async def refresh(self) -> None:
        """Wait for a view that was asked for after this call."""
        for _ in range(2):
            await self._changed.wait()

    async def wait_for_members(self) -> list[Member]:
        """Return the usable workers, once there is one."""
        while not self._began and (self._polls == 0 or self._undecided()):
            await self._changed.wait()
        waited, announced = Stopwatch(), False
        while True:
            if not self._began:
                self._refuse_other_versions()
            if self.members:
                self._began = True
                return self.members
            if waited.read() >= self._settings.wait_seconds:
                raise ClusterError(self._describe_no_worker())
            if not announced:
                announced = True
                logger.warning(
                    "No worker. Waiting up to %g s for one.", self._settings.wait_seconds
                )
            await self._changed.wait()

    def _refuse_other_versions(self) -> None:
        for address, candidate in self._candidates.items():
            vetting = candidate.vetting
            if vetting and vetting.done() and (difference := vetting.result()):
                raise ClusterError(
                    f"Worker {address} {difference}, and this machine has hotdist "
                    f"{hotdist.__version__}. Install the same version on every worker."
                )

    def _describe_no_worker(self) -> str:
        reasons = [
            f" Worker {address} {candidate.obstacle}."
            for address, candidate in self._candidates.items()
            if candidate.obstacle
        ]
        return (
            f"The cluster has had no usable worker for {self._settings.wait_seconds:g} s."
            f"{''.join(reasons[:3])} Start workers, or raise --wait-seconds."
        )
