"""Search a trained model's tree for a row's answers, scoring only the panels that are visited."""

import heapq
from typing import NamedTuple

import numpy as np

from hotdist.kernels.compiling import inner, kernel, vector_loop
from hotdist.kernels.layout import SparseRows
from hotdist.kernels.scoring import times_panel
from hotdist.kernels.vectors import MAX_LANES, prefetch

LARGEST_SCORE = 1e30  # huge feature values overflow float32 scores
BEST_FIRST, EVERY_LEAF = 0, -1  # in place of a beam's width


class Panels(NamedTuple):
    """Classifiers, cut into runs that are scored together, such as groups of siblings.

    The weights are either `expanded`, or else sparse and followed by a blend of the raw scores.
    """

    starts: np.ndarray  # int32: panel p is the classifiers starts[p]:starts[p + 1]
    children: np.ndarray  # int32: the panel that each classifier opens, or −1
    columns: np.ndarray  # int32: the column that each classifier answers with, or −1
    # A (width × classifiers) block for each panel, and room for the widest vector load. Or empty.
    expanded: np.ndarray
    width: int
    dense: np.ndarray  # float32, classifiers × the features that begin every row
    feature_starts: np.ndarray  # int64; these three are the other weights, by feature
    classifiers: np.ndarray  # int32, rising within a feature
    values: np.ndarray  # float32
    # Where each panel's weights of a common feature begin and, in the next entry, end:
    tables: np.ndarray  # int64: each feature's first entry in `panel_places`, or −1
    panel_places: np.ndarray  # int32, counted from the feature's first weight
    # A score is a share of its own raw score, plus a row of a CSR matrix times the other ones.
    own_shares: np.ndarray  # float32. Empty if the scores are the raw ones
    blend_starts: np.ndarray  # int64
    blend_sources: np.ndarray  # int32
    blend_shares: np.ndarray  # float64
    alike_until: np.ndarray  # int32: the next classifier whose row of that matrix is another


@inner
def _score_expanded(
    rows: SparseRows, row: int, w: np.ndarray, width: int, first: int, stop: int, scores: np.ndarray
) -> None:
    a, b = rows.starts[row], rows.starts[row + 1]
    times_panel(rows.indices, rows.values, a, b, w, first * width, first, stop, scores)


@vector_loop
def _dot(weights: np.ndarray, values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(weights)):
        total += weights[k] * values[k]
    return total


@inner
def _add_run(weights: np.ndarray, value: float, scores: np.ndarray) -> None:
    for k in range(len(scores)):
        scores[k] += value * weights[k]


@inner
def _score_sparse(rows: SparseRows, row: int, panels: Panels, panel: int, raw: np.ndarray) -> None:
    first, stop = np.int64(panels.starts[panel]), np.int64(panels.starts[panel + 1])
    n_dense, start = panels.dense.shape[1], rows.starts[row]
    classifiers, weights = panels.classifiers, panels.values
    raw[first:stop] = 0
    for classifier in range(first, stop if n_dense else first):
        raw[classifier] = _dot(panels.dense[classifier], rows.values[start:])
    for k in range(start + n_dense, rows.starts[row + 1]):
        feature, value = np.int64(rows.indices[k]), rows.values[k]
        at, end = panels.feature_starts[feature], panels.feature_starts[feature + 1]
        table = panels.tables[feature]
        if table >= 0:
            end = at + panels.panel_places[table + panel + 1]
            at += panels.panel_places[table + panel]
            if end - at == stop - first:
                _add_run(weights[at:end], value, raw[first:stop])
                continue
        else:
            count = end - at
            while count > 1:  # bisect, with no branch to mispredict
                half = count >> 1
                at += half * (classifiers[np.uint64(at + half - 1)] < first)
                count -= half
            if count:
                at += classifiers[np.uint64(at)] < first
        for place in range(np.uint64(at), np.uint64(end)):
            classifier = classifiers[place]
            if classifier >= stop:
                break
            raw[np.uint32(classifier)] += value * weights[place]


@inner
def _prefetch_panels(rows: SparseRows, row: int, panels: Panels, opened: np.ndarray) -> None:
    """A large model's weights are not in the cache, and are best waited for all at once."""
    for k in range(rows.starts[row] + panels.dense.shape[1], rows.starts[row + 1]):
        feature = np.int64(rows.indices[k])
        start, table = panels.feature_starts[feature], panels.tables[feature]
        if table < 0:
            for place in range(start, min(panels.feature_starts[feature + 1], start + 512), 16):
                prefetch(panels.classifiers, place)
            continue
        for panel in opened:
            place = start + panels.panel_places[table + panel]
            for ahead in (0, 16):
                prefetch(panels.classifiers, place + ahead)
                prefetch(panels.values, place + ahead)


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
def _score(
    rows: SparseRows, row: int, panels: Panels, panel: int, raw: np.ndarray, scores: np.ndarray
) -> None:
    """Set the panel's `scores`, and spoil the MAX_LANES after them.

    `raw` must still hold what earlier calls left in it for the panels on the route to this one.
    """
    first, stop = np.int64(panels.starts[panel]), np.int64(panels.starts[panel + 1])
    if len(panels.expanded):
        _score_expanded(rows, row, panels.expanded, panels.width, first, stop, scores)
    elif len(panels.own_shares):
        _score_sparse(rows, row, panels, panel, raw)
        _blend(panels, first, stop, raw, scores)
    else:
        _score_sparse(rows, row, panels, panel, scores)


@inner
def _finite(score: float) -> float:
    return min(max(np.float64(score), -LARGEST_SCORE), LARGEST_SCORE) if score == score else 0.0


@kernel
def descend(rows: SparseRows, panels: Panels, out: np.ndarray) -> None:
    """From the first panel, take the best classifier and go on to the panel that it opens."""
    raw, scores = np.empty((2, len(panels.children) + MAX_LANES), np.float32)
    _descend(rows, panels, raw, scores, out)


@inner
def _descend(
    rows: SparseRows, panels: Panels, raw: np.ndarray, scores: np.ndarray, out: np.ndarray
) -> None:
    starts, children, expanded = panels.starts, panels.children, panels.expanded
    for row in range(len(out)):
        panel = best = np.int64(0)
        while panel >= 0:
            first, stop = np.int64(starts[panel]), np.int64(starts[panel + 1])
            if not len(expanded):
                _score(rows, row, panels, panel, raw, scores)
            elif stop - first > 1:  # handing all of `panels` on would cost more than the product
                _score_expanded(rows, row, expanded, panels.width, first, stop, scores)
            best = first
            for classifier in range(first + 1, stop):
                if scores[classifier] > scores[best]:
                    best = np.int64(classifier)
            panel = np.int64(children[best])
        out[row] = panels.columns[best]


@kernel
def score_routes(rows: SparseRows, panels: Panels, routes: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the scores of each row's panels in `routes`, end to end. −1 is no panel."""
    raw, scores = np.empty((2, len(panels.children) + MAX_LANES), np.float32)
    filled = 0
    for row in range(len(routes)):
        for panel in routes[row]:
            if panel >= 0:
                _score(rows, row, panels, np.int64(panel), raw, scores)
                for classifier in range(panels.starts[panel], panels.starts[panel + 1]):
                    out[filled] = _finite(scores[classifier])
                    filled += 1


@kernel
def search_tiers(
    rows: SparseRows,
    panels: Panels,
    beam: int,
    columns: np.ndarray,
    out: np.ndarray,
    routes: np.ndarray,
    best: np.ndarray,
) -> None:
    """Open the `beam` best panels of each tier. List the columns met, with their scores.

    If `routes` is not empty, the scores are raw ones, and it gets for each the lowest raw score of
    the groups that led to it, or 1 if that is higher. If `best` is not empty, it gets each row's
    best column, and all rows are listed in the first one's place.
    """
    raw, scores = np.empty((2, len(panels.children) + MAX_LANES), np.float32)
    given = raw if len(routes) and len(panels.own_shares) else scores
    lowest = np.ones(len(panels.starts) if len(routes) else 0)
    opened, offered, offers = np.empty(beam, np.int32), np.empty(beam, np.int32), np.empty(beam)
    for row in range(len(rows.starts) - 1):
        line, filled, n_opened = 0 if len(best) else row, np.int64(0), np.int64(1)
        opened[0] = 0
        while n_opened:
            n_offered = np.int64(0)
            if not len(panels.expanded):
                _prefetch_panels(rows, row, panels, opened[:n_opened])
            for panel in opened[:n_opened]:
                _score(rows, row, panels, np.int64(panel), raw, scores)
                first, stop = np.int64(panels.starts[panel]), np.int64(panels.starts[panel + 1])
                listed = _list(
                    panels.columns[first:stop],
                    given[first:stop],
                    columns[line, filled:],
                    out[line, filled:],
                )
                if len(routes):
                    routes[row, filled : filled + listed] = lowest[panel]
                filled += listed
                for classifier in range(np.uint64(first), np.uint64(stop)):
                    child = panels.children[classifier]
                    if child < 0:
                        continue
                    score = _finite(scores[classifier])
                    if n_offered < beam or score > offers[beam - 1]:
                        n_offered = _keep_best(offered, offers, n_offered, child, score)
                    if len(routes):
                        lowest[child] = min(lowest[panel], _finite(given[classifier]))
            n_opened = n_offered
            for place in range(n_opened):
                opened[place] = offered[place]
        if len(best):
            best[row] = columns[0, _place_of_largest(out[0, :filled])]
        else:
            columns[row, filled:], out[row, filled:] = -1, -np.inf


@inner
def _place_of_largest(values: np.ndarray) -> int:
    found, largest = 0, values[0]
    for place in range(len(values)):
        if values[place] > largest:
            found, largest = place, values[place]
    return found


@inner
def _list(columns: np.ndarray, scores: np.ndarray, listed: np.ndarray, out: np.ndarray) -> int:
    """Copy the columns that are not −1, and their scores. Return their number."""
    count = 0
    for place in range(len(columns)):
        count += columns[place] >= 0
    if count == len(columns):  # the usual case, whose loop vectorises
        for place in range(len(columns)):
            listed[place], out[place] = columns[place], _finite(scores[place])
        return count
    count = 0
    for place in range(len(columns)):
        if columns[place] >= 0:
            listed[count], out[count] = columns[place], _finite(scores[place])
            count += 1
    return count


@inner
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


class Ranks(NamedTuple):
    """What a search fills in: the arrays of `hotdist.model.search.Ranking`."""

    leaves: np.ndarray
    logs: np.ndarray
    path: np.ndarray
    path_logs: np.ndarray


@inner
def _share_out(
    scores: np.ndarray, log: float, sharpness: float, damping: float, logs: np.ndarray
) -> None:
    """Split a log probability among siblings, as `Calibration` defines it."""
    peak, total = -np.inf, 0.0
    for place in range(len(logs)):
        logs[place] = _finite(scores[place])
        peak = max(peak, logs[place])
    for score in logs:
        total += peak - score
    sharpness /= max(total / len(logs), 1 / LARGEST_SCORE) ** damping
    total = 0.0
    for place in range(len(logs)):
        logs[place] = sharpness * (logs[place] - peak)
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
    out: Ranks,
) -> None:
    """Rank leaves by the product of one softmax for each sibling group on their path.

    A beam of 1 is greedy descent. BEST_FIRST is exact, as no child is more probable than its
    parent. EVERY_LEAF lists them all, unsorted.
    """
    n_panels, count = len(panels.starts) - 1, out.leaves.shape[1]
    raw, scores = np.empty((2, len(panels.children) + MAX_LANES), np.float32)
    logs = np.empty(len(panels.children))
    levels = np.empty(n_panels, np.int32)
    scored_for = np.zeros(n_panels, np.int32)  # one more than the last row that it was scored for

    def visit(row: int, panel: int, log: float) -> range:
        first, stop = np.int64(panels.starts[panel]), np.int64(panels.starts[panel + 1])
        if scored_for[panel] <= row:
            scored_for[panel] = row + 1
            _score(rows, row, panels, np.int64(panel), raw, scores)
            sharpness = by_level[min(levels[panel], len(by_level) - 1)] * (stop - first) ** crowding
            _share_out(scores[first:stop], log, sharpness, damping, logs[first:stop])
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
            best = np.int64(siblings.start)
            for column in siblings:
                if logs[column] > logs[best]:
                    best = np.int64(column)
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
def rank_leaves(columns: np.ndarray, logs: np.ndarray, parents: np.ndarray, out: Ranks) -> None:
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
            chance = np.exp(logs[row, place])
            while column >= 0:
                sums[column] += chance
                rival = best_child[parents[column]]
                if rival < 0 or sums[column] > sums[rival]:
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
