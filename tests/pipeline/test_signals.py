import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_two_hundred_signals_each_end_in_exit_130_or_came_too_late(pipeline):
    script = Path(__file__).with_name("signalled.py")
    lines = subprocess.check_output([sys.executable, script, "200"]).splitlines()
    outcomes = list(map(json.loads, lines))
    assert len(outcomes) == 200
    for outcome in outcomes:
        assert outcome["code"] == 130 or (outcome["code"] == 0 and outcome["before"]), outcome
        assert outcome["kind"] == "train" or outcome["after"] == outcome["before"], outcome
        assert "Traceback" not in outcome["log"], outcome
    assert sum(not outcome["before"] for outcome in outcomes) > 80
