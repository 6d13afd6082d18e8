import json
import subprocess
import sys

import exact
import numpy as np
import pandas as pd
import pytest

from bayesmix.cli import main, output
from bayesmix.inference.chains.chain import Chain

HOSTILE = ["<script>", "=1+1", "$x_", "[red]", "\x1b[31m"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, documents):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(documents.counts.toarray(), documents.rows, documents.columns).to_csv("counts.csv")
    rng, topics = np.random.default_rng(0), (["cat", "dog", "vet", "fur"], ["bank", "loan", "rate", "debt"])
    (tmp_path / "texts.txt").write_text(
        "".join(" ".join(rng.choice(topics[line % 2], 6)) + ".\n" for line in range(40))
    )

    def command(line, *more):
        status = main([*line.split(), *more])
        return status, *capsys.readouterr()

    return command


def test_fit_then_predict_and_report(run, tmp_path):
    status, out, err = run("fit texts.txt --out result --seed 0 --json")
    assert err.startswith("bayesmix: read 40 rows x 8 features\n  words: 'bank', ")
    assert (status, json.loads(out)["summary_k"], "sweeps" in err) == (0, 2, True)
    assert {each.name for each in (tmp_path / "result").iterdir()} >= {
        "labels.csv",
        "run.nc",
        "figure.png",
        "report.html",
    }
    (tmp_path / "new.txt").write_text("A DOG, a cat and a zebra\nloan rate\n")
    _, out, err = run("predict result/run.nc new.txt --json")
    assert [row["cluster"] for row in json.loads(out)] == pd.read_csv("result/labels.csv").cluster[
        :2
    ].tolist()
    assert "has not seen" in err
    assert run("report result/run.nc")[0] == 0
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    for again in ("fit texts.txt --out result", "report result/run.nc"):
        status, _, err = run(again)
        assert (status, "--force" in err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("--method em -k 3 --estimate ml", "Maximum-likelihood"),
        ("--method blocked --truncation 6 --draws 20 --warmup 5", "truncation=6"),
        ("--prior mfm --family overdispersed --draws 20", "Posterior of components"),
        (
            "--prior PitmanYor(discount=0.4) --alpha Gamma(2,1) --power 0.5",
            "alpha=Gamma(concentration=2, rate=1), discount=0.4",
        ),
        ("--prior MixtureOfFinite(Binomial(10,0.3)) --draws 20", "k_prior=Binomial(total_count=10"),
        ("--trials 20 -k 2 --warmup 20 --draws 20", "Binomial(trials=20"),
        ("--family Gaussian('diag') --draws 20", "covariance='diag'"),
        ("--method vi --restarts 1", "ELBO"),
        ("--method plsa -k 2", "pLSA"),
        ("--method lda -k 2 --draws 20", "LDA"),
        (f"--model {exact.ROOT / 'models/stick_breaking.py'}", "truncation=20"),
    ],
)
def test_every_model_has_its_flags(run, flags, shown):
    status, out, _ = run(f"fit counts.csv --seed 0 {flags}")
    assert (status, shown in out) == (0, True)


def test_evidence_gives_bayes_factors_between_values_of_k(run):
    status, out, _ = run(
        "evidence counts.csv -k 1 3 --also dp --target-error 0.2 --seed 0 --json -o table.csv"
    )
    table = pd.read_csv("table.csv")
    assert (status, json.loads(out)["best_of_those_estimated"]) == (0, table.prior[1])
    assert table.log_bayes_factor.tolist() == pytest.approx(table.log_evidence - table.log_evidence[1])
    assert table.log_bayes_factor[0] < -100


def test_figures_come_in_other_formats_and_a_report_takes_a_title(run, tmp_path):
    assert run("fit counts.csv --method em -k 2 --out fitted --figure pdf svg")[0] == 0
    assert (tmp_path / "fitted/figure.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in (tmp_path / "fitted/figure.svg").read_text()
    assert run("report fitted/run.nc --title Letters")[0] == 0
    assert "Letters" in (tmp_path / "report.html").read_text()


def test_compare_and_run(run, tmp_path):
    assert run("compare counts.csv -k 2 3 4 --also mfm --seed 0 --out compared")[0] == 0
    assert pd.read_csv("compared/table.csv").method.tolist() == ["EM"] * 3 + ["MFM", "DP", "Finite", "VI"]
    (tmp_path / "study.toml").write_text(
        'seeds = 2\n[data]\ncounts = "counts.csv"\ngone = "gone.csv"\n[models.py]\nprior = "py"\n'
    )
    for _ in range(2):
        assert run("run study.toml")[0] == 1
        assert pd.read_csv("study/table.csv").error.isna().tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit gone.csv", "No such file"),
        ("fit counts.csv --alpha -1", "alpha must be positive"),
        ("fit counts.csv --family cauchy", "not a family"),
        ("fit counts.csv --prior __import__('os')", "not a family, a prior"),
        ("fit counts.csv --method em --prior mfm", "no fixed number"),
        ("fit counts.csv --method em --draws 5", "--draws does not apply"),
        ("fit counts.csv --method vi --estimate ml", "--estimate does not apply"),
        ("evidence counts.csv --family overdispersed", "needs a conjugate family"),
        ("evidence counts.csv --budget 0.0001", "pilot needs --budget 1"),
        ("fit counts.csv --id-column nope", "--id-column 'nope' is not one column"),
        ("fit counts.csv --draws 999999999999", "GB"),
        ("predict counts.csv counts.csv", "not a saved run"),
        ("run counts.csv", "counts.csv"),
    ],
)
def test_a_mistake_gets_one_line(run, line, cause):
    status, out, err = run(line, "--quiet")
    assert (status, out, err.count("\n"), cause in err) == (2, "", 1, True)


def test_words_stay_text(run, tmp_path):
    pd.DataFrame(np.tile([9, 8, 7, 6, 5, 1, 1], (5, 1)), HOSTILE, [*HOSTILE, "x", "y"]).to_csv("hostile.csv")
    status, out, _ = run("fit hostile.csv --out result --method em -k 1 --family multinomial")
    assert (status, "\x1b" in out, "[red]" in out) == (0, False, True)
    page = (tmp_path / "result/report.html").read_text()
    assert ("<script>" in page, "&lt;script&gt;" in page) == (False, True)
    assert "\n'=1+1," in (tmp_path / "result/labels.csv").read_text()


def test_help_and_a_plain_fit_import_nothing_they_do_not_need():
    script = (
        "import sys, bayesmix as bm, bayesmix.cli\n"
        "print('numpy' in sys.modules)\n"
        "bm.sample(bm.Mixture(bm.Multinomial()), [[1, 2], [3, 0]], seed=0).labels\n"
        "print([name for name in ('jax', 'arviz', 'sklearn', 'matplotlib') if name in sys.modules])"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n[]\n"
    )


def test_a_models_own_arguments_are_not_shown_as_flags(run):
    status, _, err = run("fit counts.csv --family Multinomial(0.5,0.3) --trials 4")
    assert status == 2
    assert "--trials does not apply to Multinomial(concentration=0.5, power=0.3)" in err


def test_a_second_command_is_kept_out_of_a_folder_in_use(run, tmp_path):
    with output.holding(tmp_path / "result", (), force=False):
        status, _, err = run("fit counts.csv --out result --force")
    assert (status, "another bayesmix command" in err) == (2, True)


def test_ctrl_c_is_reported_and_the_same_command_resumes(run, monkeypatch):
    extended = Chain.extended

    def interrupt(self, *arguments):
        if self.sweeps > 100:
            raise KeyboardInterrupt
        return extended(self, *arguments)

    options = "counts.csv --chains 1 --warmup 5 --draws 300"
    command = f"fit {options} --checkpoint saved.nc --out result --json"
    with monkeypatch.context() as patch:
        patch.setattr("bayesmix.inference.chains.run._BATCH_WORK", 1e5)
        patch.setattr(Chain, "extended", interrupt)
        assert (run(command)[0], run(f"report {options}")[0]) == (130, 130)
    status, out, _ = run(command)
    assert (status, json.loads(out)["run"]) == (0, "1 chains x 300 draws after 5 of warm-up")
