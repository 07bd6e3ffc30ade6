"""Training that someone started by hand, on slices that tpudeck did not make."""

import shlex

from tests.support.lab import ZONE
from tpudeck.cloud.polling import poll
from tpudeck.cloud.tpu.api import TpuApi
from tpudeck.model.slices import SliceRef, SliceSpec

# It holds a chip, steps until a file tells it how to end, and leaves a mark if it is signalled.
SCRIPT = """
trap 'touch "$BUCKET_MOUNT/signalled"' TERM INT HUP
exec 9< "${TPUDECK_DEVICES%%accel*}accel0"
for ((i = 1; ; i++)); do
  echo "step $i | loss 2.5"
  [ -e "$BUCKET_MOUNT/end" ] && . "$BUCKET_MOUNT/end"
  sleep 0.1 9<&-
done
"""
TRAIN = f"bash -c {shlex.quote(SCRIPT)}"
TO_A_FILE = f"nohup {TRAIN} > train.log 2>&1 &"


async def slice_of_theirs(fleet, name="box", accelerator="v4-16", pricing="spot", project=None):
    cloud, ref = TpuApi(), SliceRef(project or fleet.settings.project, ZONE, name)
    blueprint = await cloud.make_blueprint(ref, SliceSpec(name, accelerator, (ZONE,), pricing))
    operation = await cloud.create(ref, {**blueprint, "labels": {"owner": "grace"}}, "")
    await poll(lambda: cloud.finished(operation))


async def start(fleet, how=TO_A_FILE, name="box"):
    answers = await fleet.hosts.execute(name, how)
    assert [answer.status for answer in answers] == [0], answers


def end(lab, how):
    (lab.bucket / "draft").write_text(how)
    (lab.bucket / "draft").replace(lab.bucket / "end")
