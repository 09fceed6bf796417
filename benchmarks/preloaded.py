"""What the testbed's fork server imports, so that each process forked from it starts at once."""

import distributed.cli.dask_scheduler
import distributed.cli.dask_worker  # noqa: F401

import hotdist
import hotdist.execution.dask.dispatch
import hotdist.execution.dask.placement
from benchmarks.testbed import CHECKOUT
from hotdist.execution import InlineRunner

# Training loads the kernels.
_TREE = CHECKOUT / "tests/fixtures/optima/two-level"
for _options in [{"blocks": 2}, {"solver": "rda"}, {"method": "one-vs-rest"}]:
    hotdist.train(
        _TREE / "rows.libsvm",
        taxonomy=str(_TREE / "taxonomy.txt"),
        cluster=InlineRunner(1),
        tol=0.5,
        **_options,
    )
