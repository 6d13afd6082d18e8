import exact
import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.experiments import study as study_module

SHORT = {"chains": 2, "warmup": 30, "draws": 60}


def test_compare_chooses_k_and_scores_all_on_the_same_rows(corpus):
    result = exact.quietly(
        bm.compare, corpus, priors=[bm.MixtureOfFinite()], topics=True, restarts=1, seed=0, **SHORT
    )
    table = result.table[result.table.chosen].set_index("method")
    assert list(table.index) == ["EM", "DP", "MFM", "Finite", "pLSA", "LDA"]
    assert result.k == table.k["Finite"] >= 6 < result.table.k.max()
    assert (table.ari[:4] > 0.95).all()
    assert table.completion["DP"] > table.completion["LDA"] > -np.log(1200)
    test = corpus.take(result.labels.held_out.to_numpy())
    known = test.values * (result.em.data.counts.sum(0) > 0)
    em, dp = result.em.log_predictive(known), result.posterior.log_predictive(known)
    assert table.loc["EM", ["held_out", "difference_se"]].tolist() == pytest.approx(
        [em.mean(), (em - dp).std(ddof=1) / 60**0.5]
    )
    assert pd.crosstab(result.labels.DP, corpus.labels).max(axis=1).sum() > 295


def test_compare_flags_the_edge_of_its_grid(documents):
    assert "edge of the grid" in exact.quietly(bm.compare, documents, k=[1, 2], seed=0, **SHORT).summary()


def test_curves_move_the_right_way(documents):
    table = bm.sensitivity(bm.Mixture(bm.Multinomial()), documents, seed=0, draws=500)
    assert table.query("parameter == 'alpha'").clusters.is_monotonic_increasing
    assert table.prior_clusters[1] == pytest.approx(np.sum(1 / np.arange(1, 101)))
    curve = bm.power_curve(documents, [0.02, 1.0], seed=0, draws=500)
    assert curve.held_out[1] > curve.held_out[0] + 0.5


def make_study(source, draws=60):
    truth = bm.Mixture(bm.Multinomial(0.2), bm.Finite(3, 10.0))
    return bm.Study(
        data={"simulated": bm.Simulator(truth, 60, features=12), "file_1%": source},
        models={"dp": bm.Mixture(bm.Multinomial()), "broken": bm.Mixture(bm.Binomial(1))},
        methods={
            "gibbs": SHORT | {"draws": draws},
            "bic": {"method": "em", "k": [2, 3, 4], "restarts": 2, "models": ["dp"]},
        },
        seeds=2,
    )


def test_a_study_resumes_and_never_answers_from_a_changed_input(documents, tmp_path, monkeypatch):
    frame = pd.DataFrame(documents.dense(), columns=documents.columns)
    fits = []
    fit = study_module._fit_and_score
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    whole = make_study(path).run()
    assert whole.table.groupby("model").error.agg(lambda errors: (errors != "").mean()).to_dict() == {
        "broken": 1,
        "dp": 0,
    }

    def counted(data, model, *rest):
        fits.extend([data] * isinstance(model.family, bm.Multinomial))
        if len(fits) == 4 and isinstance(model.family, bm.Multinomial):
            raise KeyboardInterrupt
        return fit(data, model, *rest)

    monkeypatch.setattr(study_module, "_fit_and_score", counted)
    with pytest.raises(KeyboardInterrupt):
        make_study(path).run(tmp_path / "cells")
    resumed = make_study(path).run(tmp_path / "cells")
    pd.testing.assert_frame_equal(resumed.table.drop(columns="seconds"), whole.table.drop(columns="seconds"))
    assert len(fits) == 4 + 5
    frame[1:].to_csv(path, index=False)
    make_study(path).run(tmp_path / "cells")
    assert len(fits) == 9 + 4
    make_study(path, draws=61).run(tmp_path / "cells")
    assert len(fits) == 13 + 4
    cells = whole.table.query("data == 'simulated' and model == 'dp'").pivot(
        index="seed", columns="method", values="held_out"
    )
    paired = whole.paired(("dp", "gibbs")).loc[("simulated", "dp", "bic")]
    assert (paired.held_out, paired.held_out_se) == pytest.approx(
        ((cells.bic - cells.gibbs).mean(), (cells.bic - cells.gibbs).sem())
    )
    assert r"file\_1\%" in whole.to_latex()
    assert r"$\pm$" in whole.to_latex()
    assert whole.to_markdown().count("\n") == 2 + 6
