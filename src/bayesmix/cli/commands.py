"""One function a command; each returns the exit status."""

import contextlib
import dataclasses
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

import bayesmix as bm
from bayesmix.cli import output
from bayesmix.cli.arguments import READING, SAMPLING, TOKENISING
from bayesmix.model import naming
from bayesmix.support.checks import InputError
from bayesmix.support.text import map_text, printable

_PRIOR_FLAGS, _FAMILY_FLAGS = ("alpha", "truncation"), ("concentration", "power", "trials")


def _given(options: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name, None) is not None}


def _refuse(options: Namespace, names: Iterable[str], reason: str) -> None:
    if stated := _given(options, names):
        raise InputError(f"--{next(iter(stated))} does not apply {reason}")


def _with_flags(part: Any, options: Namespace, names: Iterable[str]) -> Any:
    _refuse(options, (name for name in names if not hasattr(part, name)), f"to {part}")
    stated = _given(options, names)
    return part.replace(
        **{name: naming.parse(each) if isinstance(each, str) else each for name, each in stated.items()}
    )


def _model(options: Namespace, data: Any, k: int | None) -> Any:
    """What the flags state, with the rest from `default_model`; None if they state nothing."""
    flags = ("family", "prior", *_PRIOR_FLAGS, *_FAMILY_FLAGS)
    if options.model:
        _refuse(options, (*flags, *["k"] * (k is not None)), "beside --model")
        try:
            return bm.from_numpyro(naming.program_in(options.model), data)
        except (InputError, OSError):
            raise
        except Exception as error:
            raise InputError(
                f"{options.model} failed on this data: {type(error).__name__}: {error}"
            ) from error
    if not _given(options, flags) and k is None:
        return None
    implied = "binomial" if options.trials else "multinomial" if _given(options, _FAMILY_FLAGS) else None
    name = options.family or implied
    model = bm.Mixture(naming.parse_family(name)) if name else bm.default_model(data)
    if k is not None and (options.prior or "finite").lower() != "finite":
        raise InputError("--k is for --prior finite")
    if k is None and (options.prior or "").lower() == "finite":
        raise InputError("--prior finite needs --k")
    prior = bm.DirichletProcess() if _given(options, _PRIOR_FLAGS) else model.prior
    prior = bm.Finite(k) if k is not None else naming.parse_prior(options.prior) if options.prior else prior
    return model.replace(
        family=_with_flags(model.family, options, _FAMILY_FLAGS),
        prior=_with_flags(prior, options, _PRIOR_FLAGS),
    )


def _read(options: Namespace) -> Any:
    return bm.read(options.file, **_given(options, (*READING, *TOKENISING)))


def _fitted(options: Namespace) -> Any:
    data, method, reason = _read(options), options.method, f"to --method {options.method}"
    common = {"seed": options.seed, "progress": not options.quiet}
    is_em = method in ("em", "plsa")
    _refuse(
        options,
        ("chains", "warmup", "draws", "budget", "checkpoint") if is_em else ("restarts", "estimate"),
        reason,
    )
    if method in ("plsa", "lda"):
        _refuse(options, ("family", "prior", "model", "power", "trials", "truncation"), reason)
        priors = {
            name: naming.parse(each) for name, each in _given(options, ("alpha", "concentration")).items()
        }
        stated = _given(options, ("k", "restarts", "estimate", "checkpoint", *SAMPLING))
        return (bm.fit_plsa if is_em else bm.sample_lda)(data, **priors, **stated, **common)
    model = _model(options, data, options.k) or bm.default_model(data)
    if is_em:
        return bm.fit_em(model, data, **_given(options, ("restarts", "estimate")), **common)
    return bm.sample(model, data, method=method, **_given(options, (*SAMPLING, "checkpoint")), **common)


def _claim_folder(options: Namespace, *names: str) -> None:
    if options.out:
        output.claim([options.out / name for name in (*names, *output.COMMON_FILES)], options.force)


def fit(options: Namespace) -> int:
    _claim_folder(options, "run.nc", "labels.csv")
    result = _fitted(options)
    if options.out:
        result.save(options.out / "run.nc", overwrite=True)
        output.write(options.out / "labels.csv", output.as_csv(output.labels_table(result)))
    summary = result.summary()
    if options.out:
        output.write_common(options.out, result, summary)
    output.show(options, summary)
    return 130 if getattr(result, "interrupted", False) else 0


def compare(options: Namespace) -> int:
    _claim_folder(options, "table.csv", "labels.csv")
    data = _read(options)
    stated = _given(options, ("k", "topics", "test_fraction", "restarts", "seed", *SAMPLING))
    priors = [naming.parse_prior(text) for text in options.also]
    result = bm.compare(
        data, _model(options, data, None), priors=priors, progress=not options.quiet, **stated
    )
    summary = result.summary()
    if options.out:
        output.write(options.out / "table.csv", output.as_csv(result.table, index=False))
        output.write(options.out / "labels.csv", output.as_csv(result.labels))
        output.write_common(options.out, result, summary)
    output.show(options, summary)
    return 0


def predict(options: Namespace) -> int:
    output.claim([options.out] if options.out else [], options.force)
    result = bm.load(options.run)
    words = result.data.tokeniser
    settings = {} if words is None else dataclasses.asdict(words.without_cutoffs().made_explicit())
    data = bm.read(options.file, **_given(options, READING), **settings)
    new = result._new(data)
    chances = result.predict_proba(new)
    table = pd.DataFrame(
        {"cluster": chances.argmax(axis=1), "probability": chances.max(axis=1)}, data.rows.rename("row")
    )
    if hasattr(result, "log_predictive"):
        table["log_predictive"] = result.log_predictive(new)
    for note in (*data.notes, *([] if result.converged else ["The saved run has NOT CONVERGED."])):
        print(f"bayesmix: {printable(note)}", file=sys.stderr)
    if options.out:
        output.write(options.out, output.as_csv(table))
    if options.json:
        print(table.reset_index().to_json(orient="records", double_precision=15))
    elif not options.out:
        print(output.as_csv(map_text(table, printable)), end="")
    return 0


def report(options: Namespace) -> int:
    path = options.out or Path("report.html")
    output.claim([path], options.force)
    result = bm.load(options.file) if options.file.suffix.lower() == ".nc" else _fitted(options)
    bm.report(result, path, overwrite=True)
    if options.json:
        output.show(options, result.summary())
    else:
        print(f"Wrote {printable(path)}" + ("" if result.converged else "; the run has NOT CONVERGED"))
    return 0


def run(options: Namespace) -> int:
    study, folder = bm.Study.from_toml(options.file), options.out or Path(options.file.stem)
    is_resumed = (folder / "cells").is_dir()  # then the tables there are this command's own
    names = ("table.csv", "table.md", "table.tex", *output.COMMON_FILES)
    output.claim([folder / name for name in names], options.force or is_resumed)
    with _client(options.scheduler) as client:
        result = study.run(folder / "cells", client=client, progress=not options.quiet)
    for name, content in zip(
        names,
        (output.as_csv(result.table, index=False), result.to_markdown(), result.to_latex()),
        strict=False,
    ):
        output.write(folder / name, content)
    if (result.table.error == "").any():
        output.write_common(folder, result, result.summary())
    output.show(options, result.summary())
    return int((result.table.error != "").any())


def _client(address: str | None) -> Any:
    if address is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask; install bayesmix with its [dask] extra") from error
    return Client(address)
