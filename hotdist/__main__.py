import gc
import sys

from hotdist.cli import main


def run() -> None:
    code = main()
    gc.freeze()  # Python would spend half a second collecting Numba's and Dask's objects
    sys.exit(code)


if __name__ == "__main__":
    run()
