"""Runs jobs on a Dask cluster. Kernels are compiled here, once for each kind of worker CPU."""

from __future__ import annotations

import hashlib
import io
import logging
import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rxnc.compiler.codegen.target import Target, host
from rxnc.compiler.extras import require
from rxnc.runtime.abi import ExperimentError, InputError, KernelImage, Status
from rxnc.runtime.control import Control
from rxnc.runtime.executor import Threads, available_threads
from rxnc.runtime.kernel import Batch, Job, Kernel, Task

_CONNECT_SECONDS, _IDLE_SECONDS, _POLL_SECONDS = 3, 60, 0.1
# Long enough to hide the scheduler, and short enough that little is lost with a worker.
_PART_SECONDS = 0.5
_MAX_PART_BYTES = 2**25


@contextmanager
def connect(address: str, threads: int | None) -> Iterator[Any]:
    """A client of the scheduler at `address`, or of a new cluster on loopback if it is `local`."""
    distributed = require("distributed", extra="cluster")
    with ExitStack() as stack:
        if address == "local":
            cluster = distributed.LocalCluster(
                n_workers=threads or available_threads(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=None,
                silence_logs=logging.CRITICAL,
            )
            address = stack.enter_context(cluster)
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise InputError(f"cannot reach a Dask scheduler at {address}") from None
        yield stack.enter_context(client)


# On a worker


class _Lacking(NamedTuple):
    """The answer of a worker that was sent no code for its processor."""

    target: Target


_loaded: dict[str, Kernel] = {}
_MAX_LOADED = 64


def _on_worker(payload: bytes, images: dict[str, dict[Target, KernelImage]]) -> Any:
    target = host()
    if any(target not in by_target for by_target in images.values()):
        return _Lacking(target)

    class Loader(pickle.Unpickler):
        def persistent_load(self, name: str) -> Kernel:
            if len(_loaded) > _MAX_LOADED:
                _loaded.clear()
            return _loaded.get(name) or _loaded.setdefault(name, Kernel(images[name][target]))

    function, *args = Loader(io.BytesIO(payload)).load()
    return function(*args)


def _simulate(
    kernel: Kernel, task: Task, first: int, runs: int, capacity: int, seconds: float
) -> Any:
    began = time.monotonic()
    job = Job(kernel, task, first, runs, grain=min(runs, 32), capacity=capacity)
    Threads(1).run(job, lambda: time.monotonic() - began > seconds)
    batch, elapsed = job.batch, time.monotonic() - began
    # Runs that all finished have nothing but their events to report.
    is_clean = not job.cursor[1] and elapsed <= seconds
    outcomes = np.ascontiguousarray(batch.outcomes["events"]) if is_clean else batch.outcomes
    return batch._replace(outcomes=outcomes, is_clean=is_clean), elapsed


def _apply(function: Callable[[Any, Control], Any], item: Any, seed: int, seconds: float) -> Any:
    return function(item, Control(seed, Threads(1), time.monotonic() + seconds))


# On the client


@dataclass
class _Submission:
    payload: bytes
    kernels: dict[str, Kernel]
    future: Any = None


@dataclass
class _Part:
    first: int
    runs: int
    submission: _Submission
    batch: Batch | None = None


class Cluster:
    """An executor. It simulates ahead of the job in hand, as far as runs are sure to be wanted."""

    def __init__(self, client: Any, deadline: float) -> None:
        self._distributed = require("distributed", extra="cluster")
        if not isinstance(client, self._distributed.Client):
            raise InputError(f"`executor` must be a Dask `Client`, not {type(client).__name__}")
        self._client, self._targets = client, [host()]
        self.workers, self._counted = 1, -math.inf
        self._deadline = deadline
        self._last_seen = time.monotonic()
        self._stream: tuple[Kernel, Task, int] | None = None
        self._parts: deque[_Part] = deque()
        self._speeds: WeakKeyDictionary[Kernel, float] = WeakKeyDictionary()
        self._count_workers()

    def _count_workers(self) -> None:
        if (now := time.monotonic()) < self._counted + 1:
            return
        self._counted = now
        if threads := sum(self._client.nthreads().values()):
            self.workers, self._last_seen = threads, now
        elif now > self._last_seen + _IDLE_SECONDS and self._deadline == math.inf:
            raise ExperimentError(
                f"the cluster at {self._client.scheduler.address} has had no workers for "
                f"{_IDLE_SECONDS} s; with a `time_limit`, rxnc waits that long for them"
            )

    def _submit(self, *call: Any) -> _Submission:
        kernels: dict[str, Kernel] = {}

        class Saver(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                if not isinstance(value, Kernel):
                    return None
                kernels[name := hashlib.sha256(value.image.object_code).hexdigest()] = value
                return name

        Saver(buffer := io.BytesIO()).dump(call)
        submission = _Submission(buffer.getvalue(), kernels)
        self._send(submission)
        return submission

    def _send(self, submission: _Submission) -> None:
        images = {
            name: {target: kernel.image_for(target) for target in self._targets}
            for name, kernel in submission.kernels.items()
        }
        call = _Opaque(submission.payload, images)
        submission.future = self._client.submit(call, pure=False)

    def _result(self, submission: _Submission, should_stop: Callable[[], bool]) -> Any:
        """None if told to stop first. Dask itself runs a lost worker's tasks again."""
        while True:
            try:
                result = submission.future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                if should_stop():
                    return None
                self._count_workers()
                continue
            except (
                self._distributed.KilledWorker,
                self._distributed.CancelledError,
                OSError,
            ) as lost:
                raise ExperimentError(f"the cluster could not finish the work: {lost}") from None
            if not isinstance(result, _Lacking):
                return result
            self._targets += [result.target] * (result.target not in self._targets)
            self._send(submission)

    def map(
        self, function: Callable[[Any, Control], Any], items: Sequence[Any], control: Control
    ) -> list[Any]:
        seconds = control.deadline - time.monotonic()
        submissions = [
            self._submit(_apply, function, item, control.seed, seconds) for item in items
        ]
        results = [self._result(each, lambda: control.is_interrupted) for each in submissions]
        if not control.is_interrupted:
            return results
        # What is missing is done here, where it sees the interrupt and answers at once.
        local = replace(control, executor=Threads(1), checkpoints=None)
        return [function(i, local) if r is None else r for i, r in zip(items, results, strict=True)]

    def run(self, job: Job, should_stop: Callable[[], bool]) -> None:
        batch, parts = job.batch, self._parts
        is_same = self._stream and self._stream[0] is job.kernel and self._stream[1] is job.task
        is_same = is_same and self._stream and self._stream[2] == job.capacity
        if not (
            is_same and parts and parts[0].first <= batch.first < parts[0].first + parts[0].runs
        ):
            parts.clear()
        self._stream = job.kernel, job.task, job.capacity
        done = 0
        while done < batch.size:
            self._fill_queue(job, batch.first + done)
            part = parts[0]
            if part.batch is None:
                if not (answer := self._result(part.submission, should_stop)):
                    return
                part.batch, seconds = answer
                self._speeds[job.kernel] = part.runs / max(seconds, 1e-6)
            assert part.batch is not None
            done += _copy(part.batch, job, done)
            job.cursor[0] = done
            if batch.first + done == part.first + part.runs:
                parts.popleft()
            if should_stop():
                return

    def _fill_queue(self, job: Job, position: int) -> None:
        self._count_workers()
        parts, manifest, task = self._parts, job.kernel.manifest, job.task
        first = parts[-1].first + parts[-1].runs if parts else position
        words = 5 + manifest.values + task.times.size * manifest.recorded
        while first < job.wanted and len(parts) < 2 * self.workers + 1:
            timely = int(self._speeds.get(job.kernel, 0) * _PART_SECONDS)
            share = -(-(job.wanted - position) // self.workers)
            runs = max(min(timely, _MAX_PART_BYTES // (8 * words)), manifest.lanes)
            runs = min(runs, share, job.wanted - first)
            seconds = self._deadline - time.monotonic()
            call = (_simulate, job.kernel, task, first, runs, job.capacity, seconds)
            parts.append(_Part(first, runs, self._submit(*call)))
            first += runs


class _Opaque:
    """Keeps Dask from searching the arguments for futures, which takes longer than the rest."""

    def __init__(self, *args: Any) -> None:
        self._args = args

    def __call__(self) -> Any:
        return _on_worker(*self._args)


def _copy(source: Batch, job: Job, done: int) -> int:
    batch = job.batch
    start = batch.first + done - source.first
    count = min(source.size - start, batch.size - done)
    here, there = slice(done, done + count), slice(start, start + count)
    batch.values[here], batch.samples[here] = source.values[there], source.samples[there]
    if source.is_clean:
        batch.outcomes["status"][here] = Status.FINISHED
        batch.outcomes["events"][here] = source.outcomes[there]
    else:
        batch.outcomes[here] = source.outcomes[there]
        job.cursor[1] += int(np.count_nonzero(~source.finished[there]))
    return count
