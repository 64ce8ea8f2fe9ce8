"""Real data sets for examples.

Each loader reads files that ship with the package, and returns fresh pandas objects. A study's
source and licence notice lie beside its files.
"""

import csv
import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

__all__ = [
    "Study",
    "load_bcg",
    "load_chiaretti",
    "load_eight_schools",
    "load_golub",
    "load_heart",
    "load_marioni",
    "load_marioni_gene_sets",
    "load_veteran",
]

_PACKAGE = Path(__file__).parent
_DATA = _PACKAGE / "_data"
if not _DATA.is_dir():  # a checkout or an editable install
    _DATA = _PACKAGE.parent / "datasets"


class Study(NamedTuple):
    """Two tables with the same index, a row per sample, as `scan` takes them.

    Attributes
    ----------
    samples : DataFrame
        What is known about each sample, such as its group.
    features : DataFrame
        The measurements, a column per feature.

    Examples
    --------
    >>> samples, features = load_golub()
    >>> samples.index.equals(features.index)
    True
    """

    samples: pd.DataFrame
    features: pd.DataFrame


def load_bcg() -> pd.DataFrame:
    """Load the cases of tuberculosis in 13 trials of the BCG vaccine (Colditz et al., 1994).

    Returns
    -------
    DataFrame
        Indexed by trial, with the counts `vaccinated_cases`, `vaccinated_healthy`, `control_cases`
        and `control_healthy`, the absolute `latitude`, the `year` and the method of `allocation`.

    Examples
    --------
    >>> load_bcg()[["vaccinated_cases", "control_cases"]].loc["Aronson 1948"].tolist()
    [4, 11]
    """
    return pd.read_csv(_DATA / "bcg" / "bcg.csv", index_col="trial")


def load_chiaretti() -> Study:
    """Load the expression of 12,625 genes in 128 leukaemia patients (Chiaretti et al., 2004).

    The data come from the R package ALL, under the Artistic License 2.0.

    Returns
    -------
    Study
        `samples` has `age`, and the categorical columns `sex`, `lineage` (B or T) and `mutation`.
        `features` has the log2 expression, a column per probe set.

    Examples
    --------
    >>> samples, expression = load_chiaretti()
    >>> samples["sex"].value_counts().to_dict(), expression.shape
    ({'male': 83, 'female': 42}, (128, 12625))
    """
    folder = _DATA / "chiaretti"
    mutations = ["NEG", "BCR/ABL", "ALL1/AF4", "E2A/PBX1", "NUP-98", "p15/p16"]
    levels = {"sex": ["female", "male"], "lineage": ["B", "T"], "mutation": mutations}
    return Study(
        _read_samples(folder / "chiaretti_samples.csv", **levels),
        _read_features(folder / "chiaretti_expression.csv.gz", np.float64),
    )


def load_eight_schools() -> pd.DataFrame:
    """Load the effects of coaching on SAT scores in eight schools (Rubin, 1981).

    Returns
    -------
    DataFrame
        Indexed by school, with each `estimate` and its standard error `se`, in SAT points.

    Examples
    --------
    >>> load_eight_schools().loc["A"].to_dict()
    {'estimate': 28.0, 'se': 15.0}
    """
    path = _DATA / "eight_schools" / "eight_schools.csv"
    return pd.read_csv(path, index_col="school").astype(float)


def load_golub() -> Study:
    """Load the expression of 3,051 genes in 38 leukaemias (Golub et al., 1999).

    The data come from the R package multtest, under the LGPL.

    Returns
    -------
    Study
        `samples` has the categorical column `leukemia`, with levels ALL and AML. `features` has
        the preprocessed expression, a column per probe.

    Examples
    --------
    >>> samples, expression = load_golub()
    >>> samples["leukemia"].value_counts().to_dict()
    {'ALL': 27, 'AML': 11}
    >>> expression.shape
    (38, 3051)
    """
    folder = _DATA / "golub"
    return Study(
        _read_samples(folder / "golub_samples.csv", leukemia=["ALL", "AML"]),
        _read_features(folder / "golub_expression.csv.gz", np.float64),
    )


def load_heart() -> pd.DataFrame:
    """Load the survival of 103 patients who waited for a heart transplant (Crowley and Hu, 1977).

    The data come from the R package survival, under the LGPL.

    Returns
    -------
    DataFrame
        A row for each `patient` before any transplant, and one after it. Each runs from `start` to
        `stop`, in days since acceptance, and has `died`, `transplant`, `age`, the `year` of
        acceptance counted from November 1967, and earlier bypass `surgery`.

    Examples
    --------
    >>> load_heart().query("patient == 4")[["start", "stop", "transplant", "died"]].values.tolist()
    [[0.0, 36.0, 0.0, 0.0], [36.0, 39.0, 1.0, 1.0]]
    """
    return pd.read_csv(_DATA / "heart" / "heart.csv")


def load_marioni() -> Study:
    """Load RNA-seq counts of 5,088 genes in kidney and liver (Marioni et al., 2008).

    The five lanes of each tissue are technical replicates, so the counts are close to Poisson.
    The data come from the R package NOISeq, under the Artistic License 2.0.

    Returns
    -------
    Study
        `samples` has the categorical columns `tissue` (Kidney, Liver) and `run` (R1, R2).
        `features` has the integer counts, a column per Ensembl gene.

    Examples
    --------
    >>> samples, counts = load_marioni()
    >>> samples["tissue"].value_counts().to_dict()
    {'Kidney': 5, 'Liver': 5}
    >>> counts.shape
    (10, 5088)
    """
    folder = _DATA / "marioni"
    return Study(
        _read_samples(folder / "marioni_samples.csv", tissue=["Kidney", "Liver"], run=["R1", "R2"]),
        _read_features(folder / "marioni_counts.csv.gz", np.int64),
    )


def load_marioni_gene_sets() -> dict[str, list[str]]:
    """Load the Gene Ontology's biological processes that have 30 to 150 of the Marioni genes.

    The sets come from the R packages org.Hs.eg.db and GO.db, under the Artistic License 2.0. The
    ontology is the Gene Ontology Consortium's release of 2022-07-01, under CC BY 4.0.

    Returns
    -------
    dict
        From each process's name to its genes among the features of `load_marioni`.

    Examples
    --------
    >>> len(load_marioni_gene_sets())
    1130
    """
    with gzip.open(_DATA / "marioni" / "marioni_gene_sets.gmt.gz", "rt", encoding="utf-8") as file:
        return {name: genes for name, _, *genes in csv.reader(file, delimiter="\t")}


def load_veteran() -> pd.DataFrame:
    """Load a randomised trial in 137 patients with lung cancer (Kalbfleisch and Prentice, 1980).

    The data come from the R package survival, under the LGPL.

    Returns
    -------
    DataFrame
        Each patient's `days` of follow-up, whether they `died`, their `arm`, type of `cell`,
        `karnofsky` score (100 is good), `months` since diagnosis, `age` and `prior` therapy.

    Examples
    --------
    >>> load_veteran()["arm"].value_counts().to_dict()
    {'standard': 69, 'test': 68}
    """
    return pd.read_csv(_DATA / "veteran" / "veteran.csv")


def _read_samples(path: Path, **levels: list[str]) -> pd.DataFrame:
    dtypes = {column: pd.CategoricalDtype(order) for column, order in levels.items()}
    return pd.read_csv(path, index_col="sample", dtype=dtypes)


def _read_features(path: Path, dtype: type[np.number]) -> pd.DataFrame:
    # read_csv would keep thousands of separate columns. A scan wants them as one array.
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return pd.DataFrame(
        np.array([row[1:] for row in rows], dtype=dtype),
        index=pd.Index([row[0] for row in rows], name=header[0]),
        columns=header[1:],
    )
