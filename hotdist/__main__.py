import atexit
import gc
import sys

from hotdist import interrupts


def run() -> None:
    interrupts.exit_at_once(interrupts.EXIT_CODE)
    atexit.register(interrupts.ignore)  # registered first, so it runs last
    # An interrupt can leave a library's object half made, and its finaliser then fails.
    sys.unraisablehook = lambda lost: None
    from hotdist.cli import main

    code = main()
    interrupts.exit_at_once(code)
    gc.freeze()  # Python would spend half a second collecting Numba's and Dask's objects
    sys.exit(code)


if __name__ == "__main__":
    run()
