"""Read what an emulator has been asked and has answered, while it goes on writing."""

import json


def exchanges(emulator):
    """A long line reaches the file a page at a time, so one without its end is left for later."""
    *whole, _ = (emulator.directory / "traffic.jsonl").read_text().split("\n")
    return [json.loads(line) for line in whole]
