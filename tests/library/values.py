"""Ordinary values to vary."""

from tpudeck.model.run_spec import RunSpec
from tpudeck.model.runs import RunRecord, RunStatus
from tpudeck.model.slices import LINEAGE_LABEL, Slice, SliceRef

REF = SliceRef("lab", "us-east5-b", "box")
SLICE = Slice(REF, "tpu", "1", "v6e-16", 4, "ready", "spot", labels={LINEAGE_LABEL: "ours"})
RECORD = RunRecord(
    "run1", "box", 0, RunSpec("true"), SLICE, "key", True, status=RunStatus("running")
)
