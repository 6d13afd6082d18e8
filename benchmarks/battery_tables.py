"""Tables with known classes, for judging the default model. Each maker returns a DataFrame and classes."""

import numpy as np
import pandas as pd
from common import DATA
from sklearn import datasets


def blobs(rng, n, centres, spread=1.0, weights=None):
    """`spread` is a number, one for each column, or a matrix that the noise is multiplied by."""
    centres = np.array(centres, float)
    classes = rng.choice(len(centres), n, p=weights)
    noise = rng.normal(size=(n, centres.shape[1]))
    return pd.DataFrame(
        centres[classes] + (noise @ spread if np.ndim(spread) == 2 else noise * spread)
    ), classes


def correlated(d, rho):
    return np.linalg.cholesky(rho ** np.abs(np.subtract.outer(np.arange(d), np.arange(d)))).T


def rounded(table, classes):
    return table.round().astype(int), classes


def wild(table, classes, value=-999):
    table.iloc[3, -1] = value
    return table, classes


def with_gaps(rng, table, classes, share=0.1):
    return table.mask(rng.random(table.shape) < share), classes


def items(rng, n, k, width, levels, first=1):
    """Each class favours one answer to each item."""
    classes, favoured = (
        rng.integers(k, size=n),
        np.argsort(rng.random((width, max(k, levels))))[:, :k].T % levels,
    )
    answers = np.where(rng.random((n, width)) < 0.7, favoured[classes], rng.integers(levels, size=(n, width)))
    return pd.DataFrame(answers + first), classes


def beside_one_hot(rng, table, classes, levels=6):
    codes = pd.get_dummies(rng.integers(levels, size=len(table)), prefix="code", dtype=int)
    return table.join(codes), classes


def mixed(rng, n, k):
    table, classes = blobs(rng, n, 6 * np.eye(k)[:, :2] + 3 * np.arange(k)[:, None])
    answers = np.where(rng.random(n) < 0.7, classes, rng.integers(k, size=n))
    return table.assign(answer=np.array(list("abcdefgh"))[answers], flag=rng.random(n) < 0.3), classes


def embedding(rng, n, k, width, factors=10):
    """Groups and further factors, seen through a random map, with noise."""
    table, classes = blobs(rng, n, 7 * np.eye(factors)[:k])
    return pd.DataFrame(
        table.to_numpy() @ rng.normal(size=(factors, width)) + rng.normal(size=(n, width))
    ), classes


def components(table, classes, count=50):
    left, sizes, _ = np.linalg.svd(table - table.mean(), full_matrices=False)
    return pd.DataFrame((left * sizes)[:, :count]), classes


def word_counts(rng, n, k, width, length):
    classes = rng.integers(k, size=n)
    return pd.DataFrame(
        rng.multinomial(rng.poisson(length, n), rng.dirichlet(np.full(width, 0.5), k)[classes])
    ), classes


def public(name, classes=None, columns=None, groups=None):
    """Without a column of classes, `groups` is the number that the literature gives."""
    table = pd.read_csv(DATA / "tables" / f"{name}.csv")
    known = groups if classes is None else table.pop(classes).to_numpy()
    return table if columns is None else table.iloc[:, columns], known


def bundled(name):
    return getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)


#: The rules were worked out on these.
DEVELOPED_ON = {
    "one blob, 500 x 2": lambda r: blobs(r, 500, [[0, 0]]),
    "one blob, 1,000 x 1": lambda r: blobs(r, 1000, [[0]]),
    "one blob, 10,000 x 3, rounded": lambda r: rounded(*blobs(r, 10_000, [[50, 120, 80]], [2, 3, 12])),
    "one correlated blob, 400 x 30": lambda r: blobs(r, 400, np.zeros((1, 30)), correlated(30, 0.8)),
    "one correlated blob, 400 x 31": lambda r: blobs(r, 400, np.zeros((1, 31)), correlated(31, 0.8)),
    "two near blobs and a far one": lambda r: blobs(r, 300, [[0, 0], [10, 0], [100, 100]]),
    "three in a line, 100 rows": lambda r: blobs(r, 100, [[0], [8], [16]]),
    "ten blobs at uneven distances": lambda r: blobs(
        r, 2000, np.c_[np.arange(10) ** 2 + 7 * np.arange(10), np.arange(10) % 3 * 9]
    ),
    "two long blobs side by side": lambda r: blobs(r, 500, [[0, 0], [1.5, -1.5]], correlated(2, 0.95)),
    "three blobs, 100 x 20": lambda r: blobs(r, 100, 2 * r.normal(size=(3, 20))),
    "two blobs among 40 columns of noise": lambda r: blobs(r, 400, 8 * np.eye(42)[:2]),
    "ages and blood pressures": lambda r: rounded(*blobs(r, 400, [[30, 115], [65, 150]], [6, 9])),
    "two blobs and one wild cell": lambda r: wild(*blobs(r, 272, [[2, 55], [4.3, 80]], [0.3, 6])),
    "three blobs beside one-hot codes": lambda r: beside_one_hot(r, *blobs(r, 600, [[0, 0], [8, 0], [0, 8]])),
    "Likert items": lambda r: items(r, 500, 3, 10, 5),
    "yes-or-no items, 10% missing": lambda r: with_gaps(r, *items(r, 800, 2, 8, 2, 0)),
    "measurements, words and booleans": lambda r: mixed(r, 500, 3),
    "embedding, 1,000 x 384": lambda r: embedding(r, 1000, 5, 384),
    "50 principal components": lambda r: components(*embedding(r, 600, 4, 200)),
    "dense word counts": lambda r: word_counts(r, 200, 4, 12, 30),
    "carcinoma": lambda r: public("carcinoma", groups=3),
    "iris": lambda r: bundled("iris"),
    "diabetes": lambda r: public("diabetes", "class"),
    "penguins' measurements": lambda r: public("penguins", "species", slice(1, 5)),
    "wine": lambda r: bundled("wine"),
    "breast cancer": lambda r: bundled("breast_cancer"),
}

#: These were written once the rules were fixed, and no rule has changed for them.
WRITTEN_AFTERWARDS = {
    "one blob, 150 x 7": lambda r: blobs(r, 150, np.zeros((1, 7)), correlated(7, 0.5)),
    "four blobs in odd units, 5,000 rows": lambda r: blobs(
        r, 5000, 7 * np.eye(4) * [1e-4, 1, 50, 1e6], [1e-4, 1, 50, 1e6]
    ),
    "a large group and two small ones": lambda r: blobs(r, 800, 8 * np.eye(3), weights=[0.9, 0.06, 0.04]),
    "six blobs on a grid, 15% missing": lambda r: with_gaps(
        r, *blobs(r, 900, 9 * np.array([[i, j, i + j] for i in range(3) for j in range(2)])), 0.15
    ),
    "heights and weights, rounded": lambda r: rounded(
        *blobs(r, 2000, [[115, 21], [172, 74]], correlated(2, 0.6) * [6, 5])
    ),
    "one rounded column, three groups": lambda r: rounded(*blobs(r, 1200, [[20], [35], [55]], 2.5)),
    "four blobs, 250 x 15, one wild cell": lambda r: wild(
        *blobs(r, 250, 2.5 * r.normal(size=(4, 15))), 99_999
    ),
    "seven-point items, four classes": lambda r: items(r, 1500, 4, 12, 7),
    "items with no classes": lambda r: items(r, 400, 1, 8, 3),
    "four mixed groups beside one-hot codes": lambda r: beside_one_hot(r, *mixed(r, 700, 4), 4),
    "embedding, 300 x 128": lambda r: embedding(r, 300, 3, 128, 6),
    "100 principal components": lambda r: components(*embedding(r, 2000, 8, 300, 20), 100),
    "handwritten digits": lambda r: bundled("digits"),
    "gss82": lambda r: public("gss82", groups=3),
}
