"""The CKKS scheme, by Microsoft SEAL as TenSEAL ships it.

A ciphertext holds one column of many rows, so that a layer is a few products with plain numbers.
The parameters are fixed here, and never read from the other party's file.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tocsin.errors import require_extra
from tocsin.learning.scorers.linear import Layer
from tocsin.stored import Array, Doubles, require

ROWS = 4096  # In a ciphertext: half the degree of its polynomials.
MAX_DEPTH = 3  # Multiplicative depth: weights, a square, and weights again.
_SCALE_BITS, _RESULT_BITS = 36, 60
_PRIME_BITS = [_RESULT_BITS, *[_SCALE_BITS] * MAX_DEPTH, 50]  # 218, the most for 128-bit security.
_SCALE = 2.0**_SCALE_BITS
LARGEST_RESULT = 2.0 ** (_RESULT_BITS - _SCALE_BITS - 2)  # A larger one may spoil all its rows.

SealObject = Any  # One of SEAL's objects. They are saved to paths and loaded from them.


class Scheme:
    """The CKKS parameters, and the operations that need no secret key."""

    def __init__(self) -> None:
        require_extra("tenseal", "private", "Private scoring")
        from tenseal import sealapi

        self.seal = sealapi
        parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.CKKS)
        parameters.set_poly_modulus_degree(2 * ROWS)
        parameters.set_coeff_modulus(sealapi.CoeffModulus.Create(2 * ROWS, _PRIME_BITS))
        # SEAL works only with parameters that reach the level asked for.
        self.context = sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)
        self.encoder = sealapi.CKKSEncoder(self.context)
        self._evaluator = sealapi.Evaluator(self.context)

    def level(self, depth: int) -> SealObject:
        """The smallest modulus that allows `depth` multiplications."""
        data = self.context.first_context_data()
        for _ in range(MAX_DEPTH - depth):
            data = data.next_context_data()
        return data.parms_id()

    def load(self, kind: str, path: Path) -> SealObject:
        loaded = getattr(self.seal, kind)()
        loaded.load(self.context, str(path))
        return loaded

    def load_column(self, path: Path, depth: int) -> SealObject:
        column = self.load("Ciphertext", path)
        fits = column.parms_id() == self.level(depth) and column.size() == 2
        require(fits and 0.5 < column.scale / _SCALE < 2, "a ciphertext is of another shape")
        return column

    def affine(self, layer: Layer, columns: Iterable[SealObject]) -> list[SealObject]:
        """A layer without its activation. It holds one input column at a time."""
        # SEAL refuses a product with zero, so the smallest weight it can hold stands in.
        weights = np.where(np.abs(layer.weights) * _SCALE < 1, 1 / _SCALE, layer.weights)
        sums: list[SealObject] = []
        for column, row in zip(columns, weights, strict=True):
            terms = [self._times(column, weight) for weight in row]
            for total, term in zip(sums, terms, strict=False):
                self._evaluator.add_inplace(total, term)
            sums = sums or terms
        for total, bias in zip(sums, layer.bias, strict=True):
            self._evaluator.rescale_to_next_inplace(total)
            plain = self.plain(float(bias), total.parms_id(), total.scale)
            self._evaluator.add_plain_inplace(total, plain)
        return sums

    def square(self, column: SealObject, relinearisation_keys: SealObject) -> SealObject:
        self._evaluator.square_inplace(column)
        self._evaluator.relinearize_inplace(column, relinearisation_keys)
        self._evaluator.rescale_to_next_inplace(column)
        return column

    def plain(
        self, values: float | list[float], level: SealObject, scale: float = _SCALE
    ) -> SealObject:
        plain = self.seal.Plaintext()
        self.encoder.encode(values, level, scale, plain)
        return plain

    def _times(self, column: SealObject, weight: float) -> SealObject:
        product = self.seal.Ciphertext()
        self._evaluator.multiply_plain(column, self.plain(weight, column.parms_id()), product)
        return product


def new_secret_key(scheme: Scheme) -> SealObject:
    return scheme.seal.KeyGenerator(scheme.context).secret_key()


class KeyHolder:
    """The operations that need the secret key."""

    def __init__(self, scheme: Scheme, key: SealObject) -> None:
        self._scheme = scheme
        self._generator = scheme.seal.KeyGenerator(scheme.context, key)
        self._encryptor = scheme.seal.Encryptor(scheme.context, key)
        self._decryptor = scheme.seal.Decryptor(scheme.context, key)

    def relinearisation_keys(self) -> SealObject:
        """Public evaluation keys, which let the server square a ciphertext."""
        return self._generator.create_relin_keys()

    def encrypt(self, values: Array, depth: int) -> SealObject:
        """Encrypt symmetrically, so that half of the ciphertext can be saved as a short seed."""
        plain = self._scheme.plain(values.tolist(), self._scheme.level(depth))
        return self._encryptor.encrypt_symmetric(plain)

    def decrypt(self, column: SealObject) -> Doubles:
        plain = self._scheme.seal.Plaintext()
        self._decryptor.decrypt(column, plain)
        return np.array(self._scheme.encoder.decode_double(plain))
