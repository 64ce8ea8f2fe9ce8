"""PLINK's files, as bed_reader opens them: their people and their variants."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import Aside, InputError, listed
from likelihoodist._inputs.formula import Response
from likelihoodist._types import Floats, Ints

# The codes of the chromosomes on which some or all people have one copy.
_HAPLOID = {"X": "X", "23": "X", "Y": "Y", "24": "Y", "M": "MT", "MT": "MT", "26": "MT"}
_LEAST_REAL_PHENOTYPE = -6  # Beside values below this, -9 may be a measurement.


class Genotypes:
    """The counts of an allele, as a matrix that reads only the variants that it is asked for."""

    dtype = np.dtype(np.float32)  # The narrowest in which the reader marks a missing call as NaN.

    def __init__(self, bed: Any, variants: Any = None) -> None:
        self._bed, self._people = bed, np.arange(bed.iid_count)
        self._variants = np.arange(bed.sid_count) if variants is None else _chosen(bed, variants)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._people), len(self._variants)

    def __getitem__(self, index: tuple[Any, Any]) -> np.ndarray:
        places = self._people[index[0]], self._variants[index[1]]
        # The scan shares out the cores itself.
        return self._bed.read(places, dtype=self.dtype, num_threads=1)

    def of_people(self, rows: Ints) -> "Genotypes":
        """Return the matrix of some people."""
        other = copy.copy(self)
        other._people = self._people[rows]
        return other

    def people(self) -> pd.Index:
        """Return the ids in the file, with the families if an id alone is not unique."""
        ids = pd.Index(self._bed.iid, name="iid")
        if ids.is_unique:
            return ids
        people = pd.MultiIndex.from_arrays([self._bed.fid, ids], names=["fid", "iid"])
        if not people.is_unique:
            raise InputError(
                f"The .fam file lists the person {people[people.duplicated()][0]} twice. Give each "
                "a family and an id that no other has."
            )
        return people

    def variants(self) -> pd.Index:
        """Return the variants' ids. One that has only "." is named by its place and alleles."""
        bed, names = self._bed, pd.Series(self._bed.sid[self._variants], dtype=object)
        unnamed = (names == ".").to_numpy()
        if len(repeated := names[names.duplicated() & ~unnamed]):
            raise InputError(
                f"Variants' ids must be unique, but {listed(repeated.unique())} repeat. Give "
                "others to open_bed as properties={'sid': ids}, where '.' stands for the place."
            )
        if unnamed.any():
            parts = (bed.chromosome, bed.bp_position, bed.allele_2, bed.allele_1)
            places = zip(*(part[self._variants[unnamed]].tolist() for part in parts), strict=True)
            names[unnamed] = [":".join(map(str, place)) for place in places]
            twins = names.duplicated(keep=False) & unnamed
            names[twins] += [f"#{row}" for row in self._variants[twins]]
        return pd.Index(names.tolist())

    def columns(self, copies: Floats, calls: Floats) -> dict[str, np.ndarray]:
        """Return what the feature table says of each variant, given its `allele_counts`."""
        bed, chosen = self._bed, self._variants
        counted, other = (bed.allele_1, bed.allele_2)[:: 1 if bed.count_A1 else -1]
        return {
            "chromosome": bed.chromosome[chosen].astype(object),
            "position": bed.bp_position[chosen].astype(int),
            "allele": counted[chosen].astype(object),
            "other_allele": other[chosen].astype(object),
            "frequency": copies / (2 * calls),
            "calls": calls.astype(int),
        }

    def notes(self) -> tuple[str, ...]:
        """Say who is left out, what an estimate means, and where it means something else."""
        chromosomes = np.unique(self._bed.chromosome[self._variants]).tolist()
        codes = (code.upper().removeprefix("CHR") for code in chromosomes)
        haploid = sorted({_HAPLOID[code] for code in codes if code in _HAPLOID})
        note = f"A feature counts the copies of allele_{1 if self._bed.count_A1 else 2}."
        if haploid:
            note += (
                f" On {' and '.join(haploid)}, PLINK stores a haploid call, such as a man's on X, "
                "as 0 or 2. For such people, carrying the allele has twice the estimated effect."
            )
        n_used, n_people = len(self._people), self._bed.iid_count
        subset = Aside(f"The data have {n_used:,} of the file's {n_people:,} people.")
        return (subset, note) if n_used < n_people else (note,)


def _chosen(bed: Any, variants: Any) -> Ints:
    """Return the positions of the variants that a user asks for, in the file's order."""
    if isinstance(variants, slice):
        chosen = np.arange(bed.sid_count)[variants]
    else:
        asked = np.atleast_1d(list(variants) if isinstance(variants, set) else variants)
        is_mask = asked.dtype == bool and asked.shape == (bed.sid_count,)
        if asked.size and not is_mask and (asked.dtype.kind not in "OU" or asked.ndim > 1):
            raise InputError(
                "`variants` is a list of ids, a slice, or True or False for each of the file's "
                f"{bed.sid_count:,} variants, as in bed.chromosome == '2'."
            )
        ids = pd.Index(bed.sid)
        if not is_mask and len(unknown := asked[~pd.Index(asked).isin(ids)]):
            raise InputError(
                f"The file has no variant {listed(unknown.tolist())}. To keep those that it has, "
                "pass variants=np.isin(bed.sid, ids)."
            )
        chosen = np.flatnonzero(asked if is_mask else ids.isin(asked))
    if not len(chosen):
        raise InputError("`variants` chooses none. In bed.chromosome the codes are text, as '2'.")
    return np.sort(chosen)


def allele_counts(used: Floats, block: Any) -> Floats:
    """Return each variant's copies and calls, among the people for whom `used` is 1."""
    values = np.ma.filled(block, np.nan)
    return np.array([used @ np.fmax(values, 0), used @ (values == values)], dtype=float)


def refuse_missing_code(response: Response) -> None:
    """Refuse a phenotype that has PLINK's -9 for a missing one, far from all its other values."""
    values = response.values
    if not isinstance(values, np.ndarray) or not (values == -9).any():
        return
    if (values[values != -9] > _LEAST_REAL_PHENOTYPE).all():
        raise InputError(
            f"{response.name!r} has the value -9, which is PLINK's code for a missing phenotype. "
            "Replace it with NaN, as .replace(-9, np.nan) does."
        )
