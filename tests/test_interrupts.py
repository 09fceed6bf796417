import gc
import signal
import sys
import time

import pytest

from hotdist import interrupts


def terminate(*_):
    signal.raise_signal(signal.SIGTERM)


def in_a_collection():
    gc.callbacks.append(terminate)
    try:
        gc.collect(0)
    finally:
        gc.callbacks.remove(terminate)


def caught_by_a_library():
    try:
        terminate()
    except BaseException:
        return


def turned_into_another_error():
    try:
        terminate()
    except BaseException:
        raise ImportError("initialisation failed") from None


def printed_by_an_extension():
    """What NumPy's `import_array` does, through `PyErr_Print`."""
    try:
        terminate()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    raise ImportError("numpy._core.multiarray failed to import")


@pytest.mark.parametrize(
    "lose",
    [in_a_collection, caught_by_a_library, turned_into_another_error, printed_by_an_extension],
)
@pytest.mark.parametrize("then", [interrupts.check, lambda: [time.sleep(0.01) for _ in range(999)]])
def test_a_signal_that_is_swallowed_still_stops_the_work(lose, then, capsys):
    reached = []

    def work():
        with interrupts.unwinding():
            lose()
            then()
            reached.append("the end")

    with pytest.raises(KeyboardInterrupt):
        work()
    assert (reached, capsys.readouterr().err) == ([], "")
    interrupts.check()


def test_without_a_signal_an_extension_can_still_print_its_error(capsys):
    before = sys.excepthook
    with interrupts.unwinding():
        sys.excepthook(ImportError, ImportError("built for another NumPy"), None)
    assert "built for another NumPy" in capsys.readouterr().err
    assert sys.excepthook is before


def test_cleaning_up_is_not_interrupted_again():
    cleaned = []

    def work():
        with interrupts.unwinding():
            try:
                terminate()
            finally:
                time.sleep(3 * interrupts.REMINDER_SECONDS)
                terminate()
                cleaned.append(True)

    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        work()
    assert (cleaned, signal.getsignal(signal.SIGTERM)) == ([True], before)
