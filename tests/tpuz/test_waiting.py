"""`TPU.wait` with a time limit."""

import pytest

from tests.support.lab import ZONE
from tpudeck import TPU, InvalidInput, TpudeckError


def test_a_wait_that_runs_out_leaves_the_run_alone(lab):
    tpu = TPU("box", "v4-8", ZONE, preemptible=False)
    tpu.up()
    tpu.run('until [ -e "$BUCKET_MOUNT/go" ]; do sleep 0.1; done')
    for mistake in ("soon", -1):
        with pytest.raises(InvalidInput, match="timeout must be"):
            tpu.wait(mistake)
    with pytest.raises(TimeoutError, match="It carries on") as raised:
        tpu.wait(timeout=0.5)
    assert isinstance(raised.value, TpudeckError) and tpu.is_running()
    (lab.emulator.directory / "bucket" / "go").touch()
    assert tpu.wait(timeout="2m")
