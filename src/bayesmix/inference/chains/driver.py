"""The one loop that runs chains: threads or a Dask cluster, progress, checkpoints and Ctrl-C."""

import concurrent.futures
import contextlib
import warnings
from collections.abc import Callable
from typing import Any

from bayesmix.inference.chains.chain import Batch, Position, Sampler
from bayesmix.inference.chains.run import Run
from bayesmix.support.arrays import Array
from bayesmix.support.checks import ConvergenceWarning
from bayesmix.support.cluster import hold, large_tasks
from bayesmix.support.compiler.jit import clock
from bayesmix.support.files import warning_if_unwritten
from bayesmix.support.progress import Report, reporting
from bayesmix.support.threads import thread_pool

CHECKPOINT_SECONDS = 20.0


def drive(
    sampler: Sampler,
    run: Run,
    progress: bool | None,
    client: Any = None,
    save: Callable[[float], None] | None = None,
) -> float:
    """Advance `run` in place until it is finished or interrupted, and return the seconds that it took.

    `save` writes a checkpoint, given the seconds so far.
    """
    run.check_room(run.draws)
    began = saved = clock()

    def save_if_due(seconds: float) -> None:
        nonlocal saved
        if save is not None and clock() - saved >= seconds:
            with warning_if_unwritten("the run goes on without it"):
                save(clock() - began)
            saved = clock()

    try:
        with reporting("sweeps", progress) as report:
            _run_batches(sampler, run, report, client, lambda: save_if_due(CHECKPOINT_SECONDS))
    except KeyboardInterrupt:
        if not run.has_draws:
            raise
        warnings.warn(f"interrupted; the {run.drawn:,} draws a chain so far are kept", ConvergenceWarning, 4)
    finally:
        seconds = clock() - began
        save_if_due(0.0)
    if not run.verdict().converged:
        warnings.warn(f"{run.verdict().sentence} extend() samples on.", ConvergenceWarning, 4)
    return seconds


def _run_batches(
    sampler: Sampler, run: Run, report: Report, client: Any, checkpoint: Callable[[], None]
) -> None:
    """The run is whole between batches, so an interruption loses only those in flight."""
    stack = contextlib.ExitStack()
    if client is None:
        executor: Any = stack.enter_context(thread_pool(len(run.chains)))
    else:
        executor, sampler = client.get_executor(pure=False), hold(client, sampler)
    pending: dict[Any, tuple[int, int, Array]] = {}

    def submit(number: int) -> None:
        warmup, kept = run.next_batch(run.chains[number])
        if warmup + len(kept):
            with large_tasks():
                future = executor.submit(_advance, sampler, number, run.chains[number].position, warmup, kept)
            pending[future] = number, warmup, kept

    try:
        while not run.is_finished:
            for number in range(len(run.chains)):
                submit(number)
            while pending:
                goal = len(run.chains) * (run.warmup + run.draws)
                report(sum(chain.sweeps for chain in run.chains), goal)
                done, _ = concurrent.futures.wait(pending, return_when=concurrent.futures.FIRST_COMPLETED)
                for future in done:
                    number, warmup, kept = pending.pop(future)
                    run.chains[number] = run.chains[number].extended(
                        future.result(), warmup, kept, run.stride
                    )
                    submit(number)
                checkpoint()
            run.plan_further()
    finally:
        for future in pending:
            future.cancel()
        stack.close()


def _advance(sampler: Sampler, number: int, position: Position, warmup: int, kept: Array) -> Batch:
    return sampler.advance(number, position, warmup, kept)
