"""PLINK's files, through the object that ``bed_reader.open_bed`` returns."""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed

# The codes of the chromosomes on which some or all people have one copy.
_HAPLOID = {"X": "X", "23": "X", "Y": "Y", "24": "Y", "M": "MT", "MT": "MT", "26": "MT"}


class Genotypes:
    """The counts of an allele, as a matrix that reads only the variants that it is asked for."""

    dtype = np.dtype(np.float32)  # The narrowest in which the reader marks a missing call as NaN.

    def __init__(self, bed: Any) -> None:
        self._bed, self.shape = bed, bed.shape

    def __getitem__(self, index: tuple[Any, Any]) -> np.ndarray:
        # The scan shares out the cores itself.
        return self._bed.read(index, dtype=self.dtype, num_threads=1)

    def people(self) -> pd.Index:
        """Return the people's ids, with their families if an id alone does not tell them apart."""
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
        bed, names = self._bed, pd.Series(self._bed.sid, dtype=object)
        unnamed = (names == ".").to_numpy()
        if len(repeated := names[names.duplicated() & ~unnamed]):
            raise InputError(
                f"Variants' ids must be unique, but {listed(repeated.unique())} repeat. Give "
                "others to open_bed as properties={'sid': ids}, where '.' stands for the place."
            )
        if unnamed.any():
            parts = (bed.chromosome, bed.bp_position, bed.allele_2, bed.allele_1)
            places = zip(*(part[unnamed].tolist() for part in parts), strict=True)
            names[unnamed] = [":".join(map(str, place)) for place in places]
            twins = names.duplicated(keep=False) & unnamed
            names[twins] += [f"#{row}" for row in np.flatnonzero(twins)]
        return pd.Index(names.tolist())

    def note(self) -> str:
        """Say what an estimate means, and where it means something else."""
        chromosomes = np.unique(self._bed.chromosome).tolist()
        codes = (code.upper().removeprefix("CHR") for code in chromosomes)
        haploid = sorted({_HAPLOID[code] for code in codes if code in _HAPLOID})
        note = f"A feature counts the copies of allele_{1 if self._bed.count_A1 else 2}."
        if haploid:
            note += (
                f" On {' and '.join(haploid)}, PLINK stores a haploid call, such as a man's on X, "
                "as 0 or 2. For such people, carrying the allele has twice the estimated effect."
            )
        return note
