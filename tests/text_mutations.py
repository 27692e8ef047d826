"""A seeded mutation fuzzer for readers of text."""

import random
import re
import warnings

from narrownet import InputError

ODD = [
    "",
    "0",
    "-1",
    "1e9999",
    "1e99999",
    "1/0",
    "nan",
    "inf",
    "null",
    "true",
    "[]",
    "{}",
    "9" * 30,
]
ODD += ["(", ")", "[", "]", '"', ",", "\n", "\0", "é", "٣", "not", "*", "1.5"]


def assert_only_input_errors(read, text, path, rounds=600):
    """`read(path)` must accept some mutants of `text`, and refuse the others in one line."""
    choose, refused = random.Random(0), 0
    tokens = re.findall(r"[\w.]+|.|\n", text)
    for _ in range(rounds):
        mutant = list(tokens)
        for _ in range(choose.randint(1, 3)):
            at = choose.randrange(len(mutant))
            mutant[at : at + choose.choice([0, 1, 1, 1, 4])] = [choose.choice(ODD + tokens)]
        path.write_text("".join(mutant), encoding="utf-8")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                read(path)
        except InputError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            refused += 1
    assert 0 < refused < rounds
