"""A plain simulator: the ground truth for tests and benchmarks, never a network's shortcut."""

from narrownet.machines.machine import Configuration, Machine, trimmed


def simulate(machine: Machine, start: Configuration, steps: int) -> tuple[Configuration, int]:
    """Return the configuration after `steps` steps or at the stop before, and the steps taken."""
    table, blank = machine.reading(start).table, machine.blank
    state, left, right = start.state, list(start.left[::-1]), list(start.right[::-1])
    taken = 0
    while taken < steps and (rule := table.get((state, right[-1] if right else blank))):
        write, move, state = rule
        del right[-1:]
        (left if move == "R" else right).append(write)
        if move == "L":
            right.append(left.pop() if left else blank)
        taken += 1
    return Configuration(state, trimmed(left[::-1], blank), trimmed(right[::-1], blank)), taken


def quickest_input(
    machine: Machine, start: Configuration, steps: int
) -> tuple[tuple[str, ...], int] | None:
    """Search the cells after `start.right` for the quickest way to succeed within `steps` steps.

    To succeed is to accept, or to halt where there is no acceptance. Returns those cells and the
    steps taken, or None. The search takes up to |symbols|^steps runs.
    """
    machine = machine.reading(start)
    level: dict[tuple[str, tuple[str, ...], tuple[str, ...]], tuple[str, ...]]
    level = {(start.state, start.left, start.right): ()}
    for taken in range(steps + 1):
        before, level = level, {}
        for (state, left, right), chosen in before.items():
            choices = [()] if right else [(symbol,) for symbol in machine.symbols]
            for choice in choices:
                read, *rest = right + choice
                if rule := machine.table.get((state, read)):
                    if rule.move == "R":
                        halves = (rule.write, *left), tuple(rest)
                    elif rule.move == "L":
                        halves = left[1:], (left[0] if left else machine.blank, rule.write, *rest)
                    else:
                        halves = left, (rule.write, *rest)
                    level.setdefault((rule.state, *halves), chosen + choice)
                elif machine.accept is None or state in machine.accept:
                    return chosen + choice, taken
    return None
