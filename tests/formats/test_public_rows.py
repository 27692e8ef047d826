"""The rows of specs/ and reported/ about queries, operators and files, and some pairs."""

import csv
import shlex

import pytest

# By a word of the row's arguments.
ROWS = {
    "specs": "swapped_inputs plain equal_to tight_tokens after_exit v1_node_names v1_dashes "
    "highspy_ray flint_cap",
    "reported": "lipschitz two_networks product_term nnet_long_header "
    "nnet_count_only nnet_no_scaling sampled round normalise layer_norm batch_norm softmax "
    "sqrt tan_log division pole squares",
}


def table(folder):
    with open(folder / "expected.csv", newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.parametrize(("folder", "name"), [(f, n) for f in ROWS for n in ROWS[f].split()])
def test_rows_get_an_expected_outcome(folder, name, data, cli, monkeypatch):
    monkeypatch.chdir(data / folder)
    rows = [row for row in table(data / folder) if row["arguments"].startswith(f"verify {name}")]
    assert rows
    for row in rows:
        outcome = cli(*shlex.split(row["arguments"]), "--timeout", 120)
        verdict = "error" if outcome.status == 2 else outcome.out.split()[0]
        said = outcome.out + outcome.err if verdict not in ("sat", "unsat") else ""
        assert any(
            expected[5:] in said if expected.startswith("says:") else expected == verdict
            for expected in row["expected"].split("|")
        ), (row["arguments"], outcome)


def test_pairs_with_a_witness(data, cli, monkeypatch):
    monkeypatch.chdir(data / "pairs")
    rows = [row for row in table(data / "pairs") if row["verdict"] == "sat"][:3]
    assert rows
    for row in rows:
        networks = "--network", f"f={row['f']}", "--network", f"g={row['g']}"
        found = cli("verify", row["vnnlib"], *networks, "--json").json
        assert found["verdict"] == "sat" and found["witness"][:5] == found["witness"][5:]


def test_sixteen_ors_are_not_multiplied_out(data, cli, monkeypatch):
    monkeypatch.chdir(data / "loops")
    assert cli("verify", "under_branch.vnnlib", "--network", "under_branch.json").out == "unsat\n"
