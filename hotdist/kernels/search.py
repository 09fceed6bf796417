"""Search a trained model's tree for a row's answers, scoring only the panels that are visited."""

import heapq
from typing import NamedTuple, Self

import numpy as np

from hotdist.kernels.compiling import inlined, inner, kernel, vector_loop
from hotdist.kernels.scoring import times_panel
from hotdist.kernels.vectors import MAX_LANES, prefetch
from hotdist.lazy_sparse import SparseRows

LARGEST_SCORE = 1e30  # huge feature values overflow float32 scores
WORD = 32
DESCENT = 0  # in place of a beam's width, in `search`
BEST_FIRST, EVERY_LEAF = 0, -1  # likewise in `rank_paths`


class Sparse(NamedTuple):
    """`PanelWeights` as plain arrays. All but `words` are read-only, as mapped ones are."""

    dense: np.ndarray  # float32, classifiers × the features that begin every row
    support_starts: np.ndarray  # int64: where each panel's features begin in `support`
    support: np.ndarray  # rising within a panel
    row_starts: np.ndarray  # int64: where the weights of each entry of `support` begin
    classifiers: np.ndarray  # of each weight, counted within its panel
    values: np.ndarray  # float32
    # A large support may also have a word for each WORD features. Its low half has a bit for each
    # of them that is in the support, and its high half counts those before them.
    word_starts: np.ndarray  # int64: where each panel's words begin
    words: np.ndarray  # int64


class Panels(NamedTuple):
    """A model's `Layout` and weights, as plain arrays.

    The weights are either `expanded`, or else sparse and followed by a blend of the raw scores.
    """

    starts: np.ndarray  # int32: panel p is the classifiers starts[p]:starts[p + 1]
    children: np.ndarray  # int32: the panel that each classifier opens, or −1
    columns: np.ndarray  # int32: the column that each classifier answers with, or −1
    # A (width × classifiers) block for each panel, and room for the widest vector load. Or empty.
    expanded: np.ndarray
    width: int
    sparse: Sparse
    # A score is a share of its own raw score, plus a row of a CSR matrix times the other ones.
    own_shares: np.ndarray  # float32. Empty if the scores are the raw ones
    blend_starts: np.ndarray  # int64
    blend_sources: np.ndarray  # int32
    blend_shares: np.ndarray  # float64
    alike_until: np.ndarray  # int32: the next classifier whose row of that matrix is another


class Scratch(NamedTuple):
    raw: np.ndarray  # float32, by classifier
    scores: np.ndarray  # float32, by classifier
    places: np.ndarray  # int64, with room for the features of any row


@kernel
def _new_scratch(rows: SparseRows, panels: Panels) -> Scratch:
    raw, scores = np.empty((2, len(panels.children) + MAX_LANES), np.float32)
    return Scratch(raw, scores, np.empty(len(rows.indices), np.int64))


@vector_loop
def _dot(weights: np.ndarray, values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(weights)):
        total += weights[k] * values[k]
    return total


@inner
def _add_all(weights: np.ndarray, value: float, scores: np.ndarray) -> None:
    for k in range(len(scores)):
        scores[k] += value * weights[k]


@kernel
def fill_words(sparse: Sparse) -> None:
    """Fill in `sparse.words`, which are all 0."""
    for panel in range(len(sparse.word_starts) - 1):
        words = sparse.words[sparse.word_starts[panel] : sparse.word_starts[panel + 1]]
        support = sparse.support[sparse.support_starts[panel] : sparse.support_starts[panel + 1]]
        for place in range(len(support) if len(words) else 0):
            word, bit = divmod(np.int64(support[place]), WORD)
            words[word] = (words[word] or place << WORD) | 1 << bit


@inlined
def _count_bits(bits: int) -> int:
    """Count the ones among 32 bits, by adding up pairs, then nibbles, then bytes."""
    bits -= bits >> 1 & 0x55555555
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return ((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF


@inner
def _look_up(words: np.ndarray, first: int, wanted: np.ndarray, out: np.ndarray) -> None:
    """Find each wanted feature in the support that begins at `first`, or else give −1."""
    for k in range(len(wanted)):
        word, bit = words[np.uint64(wanted[k] // WORD)], np.int64(wanted[k] % WORD)
        place = first + (word >> WORD) + _count_bits(word & (1 << bit) - 1)
        out[k] = place if word >> bit & 1 else -1


@inner
def _bisect(
    support: np.ndarray, first: int, stop: int, wanted: np.ndarray, out: np.ndarray
) -> None:
    """Find each wanted feature in `support[first:stop]`, which is not empty, or else give −1.

    All are sought in step and with no branch, so that their cache misses overlap.
    """
    for k in range(len(wanted)):
        out[k] = first
    count = stop - first
    while count > 1:
        half = count >> 1
        for k in range(len(wanted)):
            out[k] += half * (support[np.uint64(out[k] + half)] <= wanted[k])
        count -= half
    for k in range(len(wanted)):
        out[k] = out[k] if support[np.uint64(out[k])] == wanted[k] else -1


@inner
def _score_sparse(
    rows: SparseRows,
    row: int,
    sparse: Sparse,
    panel: int,
    base: int,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out` to the raw scores of the panel's classifiers, of which `base` is the first."""
    start, stop, n_dense = rows.starts[row], rows.starts[row + 1], sparse.dense.shape[1]
    out[:] = 0
    for place in range(len(out) if n_dense else 0):
        out[place] = _dot(sparse.dense[base + place], rows.values[start:])
    first, last = sparse.support_starts[panel], sparse.support_starts[panel + 1]
    if first == last:
        return
    features, values = rows.indices[start + n_dense : stop], rows.values[start + n_dense : stop]
    classifiers, weights = sparse.classifiers, sparse.values
    words = sparse.words[sparse.word_starts[panel] : sparse.word_starts[panel + 1]]
    if len(words):
        _look_up(words, first, features, places)
    else:
        _bisect(sparse.support, first, last, features, places)
    for k in range(len(features)):  # a large model's weights are best waited for all at once
        at = sparse.row_starts[np.uint64(max(places[k], first))]
        for ahead in (0, 16, 32):
            prefetch(classifiers, at + ahead)
            prefetch(weights, at + ahead)
    for k in range(len(features)):
        if places[k] < 0:
            continue
        at, end, value = sparse.row_starts[places[k]], sparse.row_starts[places[k] + 1], values[k]
        if end - at == len(out):
            _add_all(weights[at:end], value, out)
            continue
        for entry in range(np.uint64(at), np.uint64(end)):
            out[np.uint32(classifiers[entry])] += value * weights[entry]


@inner
def _blend(panels: Panels, first: int, stop: int, raw: np.ndarray, scores: np.ndarray) -> None:
    while first < stop:
        lent, until = 0.0, min(np.int64(panels.alike_until[first]).item(), stop)
        for k in range(panels.blend_starts[first], panels.blend_starts[first + 1]):
            lent += panels.blend_shares[k] * raw[panels.blend_sources[k]]
        for classifier in range(np.uint64(first), np.uint64(until)):
            scores[classifier] = panels.own_shares[classifier] * raw[classifier] + np.float32(lent)
        first = until


@inner
def _score_expanded(
    rows: SparseRows, row: int, w: np.ndarray, width: int, first: int, stop: int, scores: np.ndarray
) -> None:
    a, b = rows.starts[row], rows.starts[row + 1]
    times_panel(rows.indices, rows.values, a, b, w, first * width, first, stop, scores)


@inlined
def _score(rows: SparseRows, row: int, panels: Panels, panel: int, scratch: Scratch) -> None:
    """Set the panel's `scratch.scores`, and spoil the MAX_LANES after them.

    `scratch.raw` must still hold what earlier calls left in it for the panels on the route.
    """
    first, stop = np.int64(panels.starts[panel]), np.int64(panels.starts[panel + 1])
    if len(panels.expanded):
        _score_expanded(rows, row, panels.expanded, panels.width, first, stop, scratch.scores)
    elif len(panels.own_shares):
        _score_sparse(
            rows, row, panels.sparse, panel, first, scratch.places, scratch.raw[first:stop]
        )
        _blend(panels, first, stop, scratch.raw, scratch.scores)
    else:
        _score_sparse(
            rows, row, panels.sparse, panel, first, scratch.places, scratch.scores[first:stop]
        )


@inner
def _finite(score: float) -> float:
    return min(max(np.float64(score), -LARGEST_SCORE), LARGEST_SCORE) if score == score else 0.0


@kernel
def score_routes(rows: SparseRows, panels: Panels, routes: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the scores of each row's panels in `routes`, end to end. −1 is no panel."""
    scratch, filled = _new_scratch(rows, panels), 0
    for row in range(len(routes)):
        for panel in routes[row]:
            if panel >= 0:
                _score(rows, row, panels, np.int64(panel), scratch)
                for classifier in range(panels.starts[panel], panels.starts[panel + 1]):
                    out[filled] = _finite(scratch.scores[classifier])
                    filled += 1


class Met(NamedTuple):
    """The columns that each row's search met, padded with −1, and their scores, padded with −∞.

    If `routes` is not empty, the scores are raw ones. It then has for each the lowest raw score of
    the groups that led to it, or 1 if that is higher.
    """

    columns: np.ndarray  # int32
    scores: np.ndarray  # float32
    routes: np.ndarray  # float32


class Known(NamedTuple):
    """Raw scores that a search is given in place of weights, and the panels that it lacks.

    With no rows in `raw`, a search uses its weights.
    """

    tiers: int  # how many of them are scored
    raw: np.ndarray  # float32: each row's scores, in the order in which its search opens panels
    # int32, rows × beam: the panels that are opened in the next tier, and their places in `raw`.
    wanted: np.ndarray
    places: np.ndarray


@kernel
def score_wanted(rows: SparseRows, sparse: Sparse, cells: np.ndarray, known: Known) -> None:
    """Score a panel, the only one in `sparse`, for some cells of the flattened `known.wanted`."""
    places = np.empty(len(rows.indices), np.int64)
    for cell in cells:
        row, column = divmod(cell, known.wanted.shape[1])
        first = known.places[row, column]
        out = known.raw[row, first : first + len(sparse.dense)]
        _score_sparse(rows, row, sparse, np.int64(0), np.int64(0), places, out)


@kernel
def search(rows: SparseRows, panels: Panels, beam: int, known: Known, out: Met) -> None:
    """Score the first panel, open the `beam` best panels that it offers, and so on by tier.

    With a beam of DESCENT, only the best classifier of a panel is listed or opens a panel.
    """
    scratch, is_raw, room = _new_scratch(rows, panels), len(out.routes) > 0, max(beam, 1)
    scores = scratch.scores
    given = scratch.raw if is_raw and len(panels.own_shares) else scores
    lowest = np.ones(len(panels.starts) if is_raw else 0)  # each panel's entry in `out.routes`
    # The panels of this tier, and the best of the next one so far, with the scores that offer them.
    opened, offered, offers = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
    for row in range(len(out.columns)):
        filled, n_opened = np.uint64(0), np.int64(1)
        opened[0], tier, at = 0, 0, np.int64(0)
        while n_opened:
            n_offered = np.int64(0)
            for place in range(n_opened):
                panel = np.int64(opened[place])
                first, stop = np.int64(panels.starts[panel]), np.int64(panels.starts[panel + 1])
                if len(known.raw):
                    start, at = at, at + stop - first
                    if tier == known.tiers:
                        known.wanted[row, place], known.places[row, place] = panel, start
                        continue
                    _copy(known.raw[row, start:at], scratch.raw[first:stop])
                    _blend(panels, first, stop, scratch.raw, scores)
                elif not (beam == DESCENT and stop - first == 1 and len(panels.expanded)):
                    _score(rows, row, panels, panel, scratch)
                if beam == DESCENT:
                    first = _best(scores, first, stop)
                    stop = first + 1
                for classifier in range(np.uint64(first), np.uint64(stop)):
                    column, child = panels.columns[classifier], panels.children[classifier]
                    if column >= 0:
                        out.columns[row, filled] = column
                        out.scores[row, filled] = _finite(given[classifier])
                        if is_raw:
                            out.routes[row, filled] = lowest[panel]
                        filled += np.uint64(1)
                    if child >= 0:
                        score = _finite(scores[classifier])
                        n_offered = _keep_best(offered, offers, n_offered, child, score)
                        if is_raw:
                            lowest[child] = min(lowest[panel], _finite(given[classifier]))
            n_opened, tier = n_offered, tier + 1
            for place in range(n_opened):
                opened[place] = offered[place]
        for place in range(np.int64(filled), out.columns.shape[1]):
            out.columns[row, place], out.scores[row, place] = -1, -np.inf


@inner
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for k in range(len(target)):
        target[k] = source[k]


@inlined
def _best(values: np.ndarray, first: int, stop: int) -> int:
    """Return the first place from `first` to `stop` that has the largest value."""
    best, largest = first, values[first]
    for place in range(first + 1, stop):
        if values[np.uint64(place)] > largest:
            best, largest = place, values[np.uint64(place)]
    return best


@inlined
def _keep_best(items: np.ndarray, values: np.ndarray, count: int, item: int, value: float) -> int:
    """Insert into the `count` best so far, which are in order. Return their new count."""
    at = count
    while at > 0 and values[at - 1] < value:
        if at < len(items):
            items[at], values[at] = items[at - 1], values[at - 1]
        at -= 1
    if at < len(items):
        items[at], values[at] = item, value
    return min(count + 1, len(items))


class Ranking(NamedTuple):
    """Each row's most probable leaves, and the path along which an answer backs off."""

    leaves: np.ndarray  # rows × k columns, best first; −1 where a beam over tiers met fewer
    logs: np.ndarray  # their log probabilities
    path: np.ndarray  # rows × levels: the most probable child of each in turn, the leaf repeated
    path_logs: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, k: int, n_levels: int) -> Self:
        best, path = (n_rows, k), (n_rows, n_levels)
        return cls(
            np.empty(best, np.int32), np.empty(best), np.empty(path, np.int32), np.empty(path)
        )

    def part(self, rows: slice) -> "Ranking":
        return Ranking(*(array[rows] for array in self))


@inner
def _share_out(
    scores: np.ndarray, log: float, factor: float, damping: float, logs: np.ndarray
) -> None:
    """Split a log probability among siblings, as `PathHead` defines it."""
    peak, total = -np.inf, 0.0
    for place in range(len(logs)):
        logs[place] = _finite(scores[place])
        peak = max(peak, logs[place])
    for score in logs:
        total += peak - score
    factor /= max(total / len(logs), 1 / LARGEST_SCORE) ** damping
    total = 0.0
    for place in range(len(logs)):
        logs[place] = factor * (logs[place] - peak)
        total += np.exp(logs[place])
    shift = np.log(total)
    for place in range(len(logs)):
        logs[place] = log + (logs[place] - shift)


@kernel
def rank_paths(
    rows: SparseRows,
    panels: Panels,
    by_level: np.ndarray,
    damping: float,
    crowding: float,
    beam: int,
    out: Ranking,
) -> None:
    """Rank leaves by the product of one softmax for each sibling group on their path.

    A beam of 1 is greedy descent. BEST_FIRST is exact, as no child is more probable than its
    parent. EVERY_LEAF lists them all, unsorted.
    """
    n_panels, count = len(panels.starts) - 1, out.leaves.shape[1]
    scratch = _new_scratch(rows, panels)
    logs = np.empty(len(panels.children))
    levels = np.empty(n_panels, np.int32)
    scored_for = np.zeros(n_panels, np.int32)  # one more than the last row that it was scored for

    def visit(row: int, panel: int, log: float) -> range:
        """Share a log probability out among a panel's columns, once for a row, and list them."""
        first, stop = np.int64(panels.starts[panel]), np.int64(panels.starts[panel + 1])
        if scored_for[panel] <= row:
            scored_for[panel] = row + 1
            _score(rows, row, panels, np.int64(panel), scratch)
            factor = by_level[min(levels[panel], len(by_level) - 1)] * (stop - first) ** crowding
            _share_out(scratch.scores[first:stop], log, factor, damping, logs[first:stop])
            for child in panels.children[first:stop]:
                if child >= 0:
                    levels[child] = levels[panel] + 1
        return range(first, stop)

    levels[0] = 0
    heap = [(0.0, np.int64(0))]  # of −log and column, so that ties go to the first column
    for row in range(len(out.leaves)):
        panel, level, best, log = 0, 0, np.int64(0), 0.0
        while panel >= 0:
            siblings = visit(row, panel, log)
            best = _best(logs, siblings.start, siblings.stop)
            panel, log = panels.children[best], logs[best]
            out.path[row, level:], out.path_logs[row, level:] = best, log
            level += 1

        found = 0
        if beam == 1:
            out.leaves[row, 0], out.logs[row, 0] = best, log
            continue
        if beam == EVERY_LEAF:
            for column in range(len(logs)):
                if panels.children[column] >= 0:
                    visit(row, panels.children[column], logs[column])
                else:
                    out.leaves[row, found], out.logs[row, found] = column, logs[column]
                    found += 1
            continue
        heap.clear()
        for column in range(panels.starts[1]):
            heapq.heappush(heap, (-logs[column], np.int64(column)))
        while found < count:
            kept = [heapq.heappop(heap)[1] for _ in range(min(max(beam, 1), len(heap)))]
            if beam != BEST_FIRST:
                heap.clear()
            finished = True
            for best in kept:
                finished &= panels.children[best] < 0
            for best in kept:
                if finished and found < count:
                    out.leaves[row, found], out.logs[row, found] = best, logs[best]
                    found += 1
                elif panels.children[best] < 0:
                    heapq.heappush(heap, (-logs[best], best))
                else:
                    for child in visit(row, panels.children[best], logs[best]):
                        heapq.heappush(heap, (-logs[child], np.int64(child)))


@kernel
def rank_leaves(columns: np.ndarray, logs: np.ndarray, parents: np.ndarray, out: Ranking) -> None:
    """Rank each row's listed leaves, and sum their probabilities up the tree to find its path.

    An `out` with no room for paths spares the second part, which costs far more.
    """
    top = len(parents) if out.path.shape[1] else 0
    sums = np.zeros(top)
    best_child = np.full(top + 1, -1, np.int32)  # the last entry, which −1 finds, is the root's
    for row in range(len(columns)):
        found, leaves, best = np.int64(0), out.leaves[row], out.logs[row]
        for place in range(columns.shape[1]):
            column, log = columns[row, place], logs[row, place]
            if column >= 0 and (found < len(best) or log > best[-1]):
                found = _keep_best(leaves, best, found, column, log)
        leaves[found:], best[found:] = -1, -np.inf
        if not top:
            continue
        for place in range(columns.shape[1]):
            column = columns[row, place]
            probability = np.exp(logs[row, place])
            while column >= 0:
                sums[column] += probability
                leader = best_child[parents[column]]
                if leader < 0 or sums[column] > sums[leader]:
                    best_child[parents[column]] = column
                column = parents[column]
        column, level = best_child[top], 0
        while column >= 0:
            log = min(np.log(sums[column]), 0.0)
            out.path[row, level:], out.path_logs[row, level:] = column, log
            column, level = best_child[column], level + 1
        for column in columns[row]:
            while column >= 0:
                sums[column], best_child[parents[column]] = 0, -1
                column = parents[column]
