"""The LIBSVM parser. Every scan stops at a newline, and the text is required to end in one."""

from typing import Any

import numpy as np

from hotdist.kernels.compiling import inner, kernel

NEWLINE, SPACE, HASH, PLUS, COMMA, MINUS, DOT, ZERO, COLON, ARROW = b"\n #+,-.0:>"
LOWER_E, LOWER_Q, LOWER_I, LOWER_D = b"eqid"
LOWER_CASE = 32
MAX_POWER = 300
POWERS_OF_TEN = 10.0 ** np.arange(-MAX_POWER, MAX_POWER + 1)
FLOAT32_MAX = float(np.finfo(np.float32).max)
NO_FAULT = -1
U64: Any = np.uint64  # as an index, it also spares the check for a negative one


@inner
def _is_blank(byte: int) -> bool:
    return byte <= SPACE and byte != NEWLINE


@inner
def _is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@inner
def _is_qid(text: np.ndarray, at: int) -> bool:
    return (
        text[at] == LOWER_Q
        and text[at + 1] == LOWER_I
        and text[at + 2] == LOWER_D
        and text[at + 3] == COLON
    )


@inner
def _label_end(text: np.ndarray, start: int) -> int:
    """Find a label's end. It is one word, or several as in `545, 32` or `A > B`."""
    end = at = start
    while True:
        probe = at + 1 if text[at] == MINUS else at
        while _is_digit(text[probe]):
            probe += 1
        if (text[probe] == COLON and probe > at) or text[at] == HASH or _is_qid(text, at):
            return end
        while text[at] > SPACE:
            at += 1
        end, last = at, text[at - 1]
        while _is_blank(text[at]):
            at += 1
        joined = (last == COMMA) | (last == ARROW) | (text[at] == COMMA) | (text[at] == ARROW)
        if text[at] == NEWLINE or not joined:
            return end


@inner
def _digits(text: np.ndarray, at: int, value: float) -> tuple[float, int]:
    """Append the digits at `at` to `value`, and return it with their end."""
    while _is_digit(text[U64(at)]):
        value = value * 10.0 + (text[U64(at)] - ZERO)
        at += 1
    return value, at


@inner
def _number(text: np.ndarray, at: int) -> tuple[float, int]:
    """Return the decimal number at `at` and its end, or infinity if there is none."""
    negative = text[U64(at)] == MINUS
    if negative or text[U64(at)] == PLUS:
        at += 1
    start, power = at, 0
    value, at = _digits(text, at, 0.0)
    if text[U64(at)] == DOT:
        start, point = start + 1, at + 1
        value, at = _digits(text, point, value)
        power = point - at
    if at == start:
        return np.inf, at
    if text[U64(at)] | LOWER_CASE == LOWER_E:
        start = at + 2 if text[at + 1] == MINUS or text[at + 1] == PLUS else at + 1
        exponent, end = _digits(text, start, 0.0)
        if end == start:
            return np.inf, at
        power += int(min(exponent, 1e9)) * (-1 if text[at + 1] == MINUS else 1)
        at = end
    if value > 1e200:  # so many digits that the table of powers could not undo them
        return np.inf, at
    value *= POWERS_OF_TEN[U64(MAX_POWER + max(-MAX_POWER, min(power, MAX_POWER)))]
    return -value if negative else value, at


@kernel
def parse_libsvm(
    text: np.ndarray,
    max_index: int,
    rows: np.ndarray,
    labels: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int, int]:
    """Fill the outputs, and return the rows read, the lines read and where a bad word starts.

    `rows[r + 1]` gets row r's line, its end in `indices` and `values`, and its end in `labels`.
    A row takes at least two bytes of text, and a pair four: that bounds the outputs.
    """
    at = n_rows = n_lines = n_pairs = n_label_bytes = 0
    while at < len(text):
        n_lines += 1
        while _is_blank(text[at]):
            at += 1
        if text[at] != NEWLINE and text[at] != HASH:
            end = _label_end(text, at)
            while at < end:
                labels[n_label_bytes] = text[at]
                n_label_bytes += 1
                at += 1
            while True:
                while _is_blank(text[U64(at)]):
                    at += 1
                word = at
                index, at = _digits(text, at, 0.0)
                if at == word:
                    if text[at] == NEWLINE or text[at] == HASH:
                        break
                    if not _is_qid(text, at):
                        return n_rows, n_lines, word
                    while text[at] > SPACE:
                        at += 1
                    continue
                if text[U64(at)] != COLON or index > max_index:
                    return n_rows, n_lines, word
                value, at = _number(text, at + 1)
                if abs(value) > FLOAT32_MAX or (text[U64(at)] > SPACE and text[at] != HASH):
                    return n_rows, n_lines, word
                indices[U64(n_pairs)] = index
                values[U64(n_pairs)] = value
                n_pairs += 1
            n_rows += 1
            rows[n_rows, 0] = n_lines
            rows[n_rows, 1] = n_pairs
            rows[n_rows, 2] = n_label_bytes
        while text[at] != NEWLINE:
            at += 1
        at += 1
    return n_rows, n_lines, NO_FAULT
