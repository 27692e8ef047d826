"""Runs compiled code beside the caller, which stays free to notice the deadline and Ctrl-C."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from narrownet.domains.floats import Array
from narrownet.model.budget import Budget
from narrownet.verifier.input_splitting.domain import Domain, Steps

_POLL_SECONDS = 0.005


def new_stop() -> Array:
    """Return a byte that tells a domain to stop once it is set."""
    return np.zeros(1, np.uint8)


def run_watched(
    jobs: Sequence[Callable[[], object]],
    stop: Array,
    budget: Budget,
    report: Callable[[], None] = lambda: None,
) -> None:
    """Run each job in a thread, and set `stop` if the budget is spent or anything goes wrong.

    No thread outlives the call. `report` is called now and then.
    """
    errors: list[BaseException] = []

    def run(job: Callable[[], object]) -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)
            stop[0] = 1

    stop[0], threads = 0, [threading.Thread(target=run, args=(job,)) for job in jobs]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(_POLL_SECONDS)
                stop[0] |= budget.spent
                report()
    finally:
        stop[0] = 1
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
        stop[0] = 0
    if errors:
        raise errors[0]


def enclosed(
    domain: Domain, boxes: Array, budget: Budget, steps: Steps | None = None
) -> list[Array]:
    """Return `domain.enclose` of the boxes, or raise `OutOfTime`."""
    stop, states = new_stop(), list[Array]()
    run_watched([lambda: states.extend(domain.enclose(boxes, stop, steps))], stop, budget)
    budget.check()
    return states
