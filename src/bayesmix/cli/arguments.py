"""The command line's arguments."""

import argparse
from pathlib import Path
from typing import Any

from bayesmix import __version__

READING = [
    "format",
    "encoding",
    "transpose",
    "id_column",
    "label_column",
    "text_column",
    "trials_column",
    "ignore_columns",
    "header",
    "delimiter",
    "decimal",
    "quoted",
    "sheet",
    "cutoff",
    "layer",
    "zero_based",
    "vocabulary",
    "keep_blank_lines",
]
TOKENISING = ("token_pattern", "stop_words", "min_df", "max_df", "max_features")
SAMPLING = ("chains", "warmup", "draws", "budget", "threads")


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _count_or_share(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def _add_reading(command: argparse.ArgumentParser, tokenising: bool = True) -> None:
    group = command.add_argument_group("reading the data")
    add = group.add_argument
    add(
        "--format",
        help="lines, table, xlsx, json, jsonl, mtx, uci, ldac, svmlight, npz, biom, mothur, 10x or h5ad; "
        "by default from the file",
    )
    add("--encoding", help="by default UTF-8")
    add("--transpose", action=argparse.BooleanOptionalAction, help="the samples are columns")
    add("--header", action=argparse.BooleanOptionalAction, help="the first row holds names")
    for role in ("id", "label", "text", "trials"):
        add(f"--{role}-column", type=_column, metavar="COLUMN", help="a name, or a position from 0")
    for role in ("id", "label", "text"):
        add(
            f"--no-{role}-column",
            dest=f"{role}_column",
            action="store_const",
            const=False,
            help="there is none",
        )
    add("--ignore-columns", type=_column, nargs="+", metavar="COLUMN")
    add("--delimiter", type=lambda text: text.replace("\\t", "\t"))
    add("--decimal", help="'.' or ','")
    add("--quoted", action=argparse.BooleanOptionalAction, help="quotes enclose cells")
    add("--zero-based", action=argparse.BooleanOptionalAction, help="an SVMlight file counts from 0")
    add("--cutoff", help="of a mothur shared file")
    add("--layer", help="of an AnnData file")
    add("--sheet", help="of an xlsx workbook")
    add("--vocabulary", metavar="FILE", help="one word a line")
    add("--keep-blank-lines", action="store_true", default=None, help="as empty documents")
    if tokenising:
        add("--token-pattern", metavar="REGEX")
        add("--stop-words", choices=["english"])
        add(
            "--min-df",
            type=_count_or_share,
            metavar="N",
            help="drop words in fewer documents than this count or share",
        )
        add("--max-df", type=_count_or_share, metavar="N", help="drop words in more")
        add("--max-features", type=int, metavar="N")


def _add_model(command: argparse.ArgumentParser) -> Any:
    add = command.add_argument_group("the model (by default chosen from the data)").add_argument
    add(
        "--family",
        help="multinomial, overdispersed, binomial, gaussian, categorical or poisson; or as in Python: "
        "\"Gaussian('tied')\", \"Regression('y', ['x'])\", "
        "\"Columns({('length', 'mass'): Gaussian(), 'sex': Categorical()})\"",
    )
    add(
        "--kinds",
        nargs="+",
        metavar="[COLUMN=]KIND",
        help="take a column, or all, for categories, measurements or counts; a column can be ignored",
    )
    add("--prior", help='dp, finite, py, mfm, or as in Python: "PitmanYor(1, 0.3)"')
    add("--alpha", help='a number, or a prior to learn it under: "Gamma(1, 1)"')
    add("--concentration", help="of a multinomial's or categorical's Dirichlet prior; a number or a prior")
    add("--power", type=float, help="raises each row's likelihood to this power")
    add("--trials", type=int, help="of the binomial")
    add("--truncation", type=int, help="for EM, variational inference and blocked Gibbs")
    add(
        "--model",
        type=Path,
        metavar="FILE.py",
        help="a NumPyro program with a function named model; it is run",
    )
    add = command.add_argument_group("the run").add_argument
    add("--seed", type=int)
    add("--threads", type=int)
    return add


def _add_run(command: argparse.ArgumentParser) -> Any:
    add = _add_model(command)
    add("--chains", type=int)
    add("--warmup", type=int)
    add("--draws", type=int, help="by default, until converged or the budget is spent")
    add("--budget", type=float, help="1 is about a minute of one core for each chain")
    add("--restarts", type=int, help="of EM and variational inference")
    return add


def _add_evidence(command: argparse.ArgumentParser) -> None:
    add = _add_model(command)
    add("-k", "--k", type=int, nargs="+", help="estimate it for finite mixtures of these sizes")
    add("--also", nargs="+", default=[], metavar="PRIOR", help="further priors, such as dp")
    add("--target-error", type=float, help="the greatest standard error to accept; by default 0.1")
    add("--budget", type=float, help="1 is about half a minute of one core for each model")
    _add_reading(command)


def _add_fitting(command: argparse.ArgumentParser) -> None:
    add = _add_run(command)
    add(
        "--method",
        choices=["auto", "collapsed", "blocked", "general", "em", "vi", "plsa", "lda"],
        default="auto",
    )
    add("-k", "--k", type=int, help="components of a finite mixture, or topics")
    add("--estimate", choices=["map", "ml"], help="for EM and pLSA")
    add(
        "--checkpoint", type=Path, metavar="FILE", help="save the run as it goes; the same command resumes it"
    )
    _add_reading(command)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("bayesmix", description="Bayesian clustering, with EM beside it.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, out: str, **positional: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=purpose, description=purpose)
        for key, meaning in positional.items():
            made.add_argument(key, type=Path, help=meaning)
        made.add_argument("-o", "--out", type=Path, help=out)
        if name in ("fit", "compare", "run"):
            formats = "also write the figure in these formats"
            made.add_argument("--figure", nargs="+", choices=["pdf", "svg"], help=formats)
        made.add_argument("--force", action="store_true", help="replace output files that exist")
        made.add_argument("--json", action="store_true", help="print JSON")
        made.add_argument(
            "-q", "--quiet", action="store_true", help="show neither progress nor what was read"
        )
        return made

    data = "a data file, a folder of text files, or a 10x folder"
    folder = "a folder for the labels, summary, tables, figure and report"
    _add_fitting(command("fit", "fit one model", f"{folder}, and the saved run", file=data))
    compare = command(
        "compare", "find K by EM, variational inference and sampling, and score each", folder, file=data
    )
    add = _add_run(compare)
    add("-k", "--k", type=int, nargs="+", help="EM's grid")
    add(
        "--criterion",
        help="of EM's K: auto (the default), validation, aic, bic, adjusted_bic, icl, entropy or laplace",
    )
    add("--also", nargs="+", default=[], metavar="PRIOR", help="further priors to sample, such as mfm")
    add("--topics", type=int, nargs="?", const=True, help="also fit pLSA and LDA, with this many topics")
    add("--test-fraction", type=float)
    _add_reading(compare)
    purpose = "estimate the log marginal likelihood, and Bayes factors between priors"
    _add_evidence(command("evidence", purpose, "a CSV file for the table", file=data))
    predict = command(
        "predict",
        "assign new rows with a saved run",
        "a CSV file, in place of printing",
        run="a saved run",
        file=data,
    )
    predict.add_argument(
        "--model",
        type=Path,
        metavar="FILE.py",
        help="the run's NumPyro program, if it is not conjugate; it is run",
    )
    _add_reading(predict, tokenising=False)
    report = command(
        "report",
        "write one HTML page, or its figure or tables",
        "by default report.html; a .pdf, .svg or .png file holds the figure, a .tex or .md file the tables",
        file=f"a saved run (.nc), or {data} to fit",
    )
    report.add_argument("--title", help="what the report calls the data; by default the file's name")
    _add_fitting(report)
    run = command(
        "run",
        "run a study, or what is missing of it",
        "a folder for its cells and tables; by default named after it",
        file="a TOML file",
    )
    run.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster")
    return top
