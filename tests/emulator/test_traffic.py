"""The record of calls can be read at any moment of its writing."""

from types import SimpleNamespace

from tests.support.traffic import exchanges


def test_a_call_counts_once_its_line_is_whole(tmp_path):
    emulator, record = SimpleNamespace(directory=tmp_path), tmp_path / "traffic.jsonl"
    record.write_text('{"method": "GET"}\n{"method": "PO')
    assert exchanges(emulator) == [{"method": "GET"}]
    record.write_text('{"method": "GET"}\n{"method": "POST"}\n')
    assert exchanges(emulator) == [{"method": "GET"}, {"method": "POST"}]
