"""The default model beside its peers on tables with known classes: python benchmarks/battery.py [seed]."""

import sys
import warnings

import battery_tables
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

import bayesmix as bm

MOST_K = 15


def ours(table, seed):
    post = bm.sample(bm.default_model(table), table, seed=seed, progress=False)
    return post.cluster_count().idxmax(), post.labels, post.converged


def standardised(table):
    """scikit-learn takes neither words nor missing cells, so they become indicators and means."""
    numbers = pd.get_dummies(table, dtype=float).astype(float)
    return ((numbers - numbers.mean()) / numbers.std().clip(lower=1e-12)).fillna(0).to_numpy()


def by_bic(table, seed):
    rows = standardised(table)
    fits = (GaussianMixture(k, random_state=seed).fit(rows) for k in range(1, MOST_K + 1))
    best = min(fits, key=lambda fit: fit.bic(rows))
    return best.n_components, best.predict(rows)


def variational(table, seed):
    """K counts the components that hold 1% of the rows."""
    labels = BayesianGaussianMixture(n_components=MOST_K, max_iter=300, random_state=seed).fit_predict(
        standardised(table)
    )
    return np.sum(np.bincount(labels) >= len(labels) / 100), labels


def latent_classes(table, seed):
    from stepmix.stepmix import StepMix

    codes = table.apply(lambda column: pd.factorize(column)[0]).replace(-1, np.nan).to_numpy(float)
    options = {
        "measurement": "categorical_nan",
        "random_state": seed,
        "verbose": 0,
        "progress_bar": 0,
        "n_init": 3,
    }
    best = min((StepMix(k, **options).fit(codes) for k in range(1, 7)), key=lambda fit: fit.bic(codes))
    return best.n_components, best.predict(codes)


def scored(name, make, seed):
    table, classes = make(np.random.default_rng([seed, *name.encode()]))
    row = {"table": name, "K": len(set(classes)) if np.ndim(classes) else classes}
    methods = {"bayesmix": ours, "BIC": by_bic, "variational": variational}
    for method, fit in (
        methods | ({"StepMix": latent_classes} if table.nunique().max() <= 7 else {})
    ).items():
        try:
            k, labels, *converged = fit(table, seed)
        except bm.InputError:  # a refusal counts as one cluster
            k, labels, converged = 1, np.zeros(len(table)), ["refused"]
        row |= {
            f"{method} K": k,
            f"{method} ARI": adjusted_rand_score(classes, labels) if np.ndim(classes) else np.nan,
        }
        row |= {"converged": converged[0]} if converged else {}
    return row


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    for part in ("DEVELOPED_ON", "WRITTEN_AFTERWARDS"):
        results = pd.DataFrame(
            [scored(name, make, seed) for name, make in getattr(battery_tables, part).items()]
        )
        print(f"\n{part}\n{results.round(2).to_string(index=False)}")
        for method in ("bayesmix", "BIC", "variational"):
            errors = (results[f"{method} K"] - results.K).abs()
            ari = results[f"{method} ARI"].mean()
            right = f"K right on {(errors == 0).sum()} of {len(errors)}"
            print(f"{method}: {right}, mean error {errors.mean():.2f}, ARI {ari:.3f}")
