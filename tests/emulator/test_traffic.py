"""The record of calls can be read at any moment of its writing."""

import pytest

from tpudeck_emulator import Emulator, EmulatorError


def test_a_call_counts_once_its_line_is_whole(tmp_path):
    emulator, record = Emulator(tmp_path), tmp_path / "traffic.jsonl"
    record.write_text('{"method": "GET"}\n{"method": "PO')
    assert emulator.traffic() == [{"method": "GET"}]
    record.write_text('{"method": "GET"}\n{"method": "POST"}\n')
    assert emulator.traffic() == [{"method": "GET"}, {"method": "POST"}]


def test_an_emulator_that_records_nothing_says_how_to_record(tmp_path):
    with pytest.raises(EmulatorError, match="record_traffic=True"):
        Emulator(tmp_path).traffic()
