from hypothesis import given, settings
from hypothesis import strategies as st

from hotdist.execution.dask.placement import Capacity, share_out

PLENTY = 10**9


@settings(max_examples=300)
@given(
    sizes=st.lists(st.integers(0, 100), min_size=1, max_size=20),
    workers=st.lists(st.tuples(st.integers(1, 8), st.integers(0, 600)), min_size=1, max_size=6),
    blocks=st.none() | st.integers(1, 25),
    random=st.randoms(),
)
def test_every_plan_is_a_partition_that_fits(sizes, workers, blocks, random):
    holders = [random.randrange(-2, len(workers)) for _ in sizes]
    capacities = [
        Capacity(threads, room, [shard for shard, holder in enumerate(holders) if holder == index])
        for index, (threads, room) in enumerate(workers)
    ]
    shares = share_out(sizes, capacities, blocks)
    made = [block for share in shares for block in share.blocks]
    assert sorted(shard for block in made for shard in block) == list(range(len(sizes)))
    assert all(made)
    if blocks:
        assert len(made) == min(blocks, len(sizes))
    for share, capacity in zip(shares, capacities, strict=True):
        assert blocks or len(share.blocks) <= 1
        assert share.resident <= set(share.shards)
        assert sum(sizes[shard] for shard in share.resident) <= capacity.room


def counts(shares):
    return [len(share.shards) for share in shares]


def test_shares_follow_threads():
    assert counts(share_out([10] * 12, [Capacity(1, PLENTY), Capacity(3, PLENTY)], None)) == [3, 9]


def test_memory_comes_before_balance_when_that_avoids_streaming():
    shares = share_out([10] * 12, [Capacity(1, 20), Capacity(1, 100)], None)
    assert [len(share.resident) for share in shares] == counts(shares) == [2, 10]


def test_survivors_keep_their_shards():
    held = [range(0, 12, 3), range(1, 12, 3)]
    shares = share_out([10] * 12, [Capacity(1, PLENTY, each) for each in held], None)
    assert counts(shares) == [6, 6]
    assert all(set(old) <= set(new.shards) for old, new in zip(held, shares, strict=True))


def test_only_a_newcomer_loads_anything():
    held = [range(6), range(6, 12), ()]
    shares = share_out([10] * 12, [Capacity(1, PLENTY, each) for each in held], None)
    assert counts(shares) == [4, 4, 4]
    assert all(set(shares[i].shards) <= set(held[i]) for i in range(2))
