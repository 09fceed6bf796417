"""Kernel machines as linear ones, through a Nyström map on landmark rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.features.matrices import check_indices
from hotdist.lazy_sparse import SparseRows

KINDS = ("rbf", "poly")
_NEGLIGIBLE_PIVOT = 1e-7


@dataclass(frozen=True)
class Kernel:
    """`rbf` is exp(−γ‖x − y‖²); `poly` is (γ x·y + 1)^degree."""

    kind: str
    gamma: float
    degree: int

    def between(self, left: sp.csr_array, right: sp.csr_array) -> np.ndarray:
        left, right = left.astype(np.float64), right.astype(np.float64)
        if right.nnz > 0.2 * right.shape[0] * right.shape[1]:
            products = left.toarray() @ right.toarray().T
        else:
            products = (left @ right.T).toarray()
        if self.kind == "poly":
            return (self.gamma * products + 1) ** self.degree
        products *= 2
        products -= left.multiply(left).sum(axis=1)[:, None]
        products -= right.multiply(right).sum(axis=1)
        return np.exp(self.gamma * np.minimum(products, 0, out=products), out=products)


@dataclass(frozen=True, eq=False)
class NystroemMap:
    """x ↦ k(x, landmarks) · R⁻¹, where RᵀR is the landmarks' kernel matrix.

    Inner products of mapped rows equal the kernel wherever one of the two rows is a landmark.
    """

    kernel: Kernel
    landmarks: sp.csr_array
    whitening: np.ndarray  # R⁻¹, upper triangular

    @classmethod
    def fit(cls, kernel: Kernel, landmarks: sp.csr_array) -> Self:
        from scipy.linalg import lapack

        # Pivoting drops the landmarks that the others already span, such as duplicates.
        gram = kernel.between(landmarks, landmarks)
        if not gram.max() < np.finfo(np.float32).max:
            raise InputError("The kernel overflows on these rows. Lower --gamma or --degree.")
        factor, pivots, rank, _ = lapack.dpstrf(gram, tol=_NEGLIGIBLE_PIVOT * gram.max())
        inverse, _ = lapack.dtrtri(np.triu(factor[:rank, :rank]))
        return cls(kernel, landmarks[pivots[:rank] - 1], inverse)

    @property
    def width(self) -> int:
        return self.landmarks.shape[0]

    def transform(self, rows: sp.csr_array) -> SparseRows:
        """Map rows. Give few at a time, since it holds float64 arrays of rows × landmarks."""
        from scipy.linalg import blas

        rows = rows.copy()
        rows.resize(rows.shape[0], self.landmarks.shape[1])
        similarities = self.kernel.between(rows, self.landmarks).T
        return SparseRows.dense(
            blas.dtrmm(1.0, self.whitening, similarities, trans_a=1, overwrite_b=1).T
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        kind = KINDS.index(self.kernel.kind)
        return {
            "kernel": np.array([kind, self.kernel.gamma, self.kernel.degree], np.float64),
            "landmark_shape": np.array(self.landmarks.shape, np.int64),
            "landmark_starts": self.landmarks.indptr,
            "landmark_indices": self.landmarks.indices,
            "landmark_values": self.landmarks.data,
            "whitening": self.whitening,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        kind, gamma, degree = arrays["kernel"].tolist()
        parts = [arrays[f"landmark_{part}"] for part in ("values", "indices", "starts")]
        landmarks = sp.csr_array(tuple(parts), shape=tuple(arrays["landmark_shape"].tolist()))
        check_indices(landmarks)
        whitening = np.asfortranarray(arrays["whitening"], np.float64)
        if whitening.shape != (landmarks.shape[0],) * 2 or landmarks.dtype != np.float32:
            raise ValueError("the kernel map does not fit its landmarks")
        return cls(Kernel(KINDS[int(kind)], gamma, int(degree)), landmarks, whitening)
