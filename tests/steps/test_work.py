"""Which lines that are no steps show that work goes on."""

import random

import pytest

from tpudeck_agent.steps.work import WorkReader


def lasting_evidence(pattern):
    """What the lines amount to, once the first fifty have been read."""
    reader, noise = WorkReader(), random.Random(0)
    lines = (
        pattern.format(
            n=n,
            clock=f"{n // 60:02}:{n % 60:02}",
            noise=noise.randrange(1000, 9000),
            id=f"{noise.getrandbits(64):x}",
        )
        for n in range(1, 101)
    )
    return [reader.feed(line) for line in lines][50:]


@pytest.mark.parametrize(
    "pattern",
    [
        "evaluating shard {n}",
        "eval batch {n}/500 loss 1.{noise}",
        "I0105 10:{clock}.123456 1401 eval.py:21] scored {n} prompts in {noise}ms",
        "Downloading:  {n}%|██▌       | {n}.0M/100M [{clock}<00:31, 2.1MB/s]",
        "{n}",
        "tick#{n} cost=3.{noise}",
        "Epoch {n} done",
        "WARNING:root:skipping corrupt sample {n}",
        "solved {n}/500 (0 failed), memory {noise} MB",
        "val batch {n}: error 0.{noise}",
        "scored {n} prompts, 2 timeouts, retries=0",
        "worker 3 processed {n}",
    ],
)
def test_a_counter_of_work_is_progress(pattern):
    assert set(lasting_evidence(pattern)) == {"progress"}


@pytest.mark.parametrize(
    "pattern",
    [
        "WARNING: the coordinator is slow",
        "W0105 10:{clock}.123456 1401 rpc.cc:12] Socket closed",
        "2026-01-05 10:{clock},123 ERROR could not reach the server",
        "still waiting for a peer after {n} seconds",
        "Retrying (attempt {n})",
        "heartbeat {n}",
        "idle for {n}",
        "still running ({n})",
        "[rank0]:[W105 10:{clock}.1 group.cpp:12] the collective is slow",
        "Connection refused, try {n} of 1000",
    ],
)
def test_a_repeated_warning_is_nothing(pattern):
    assert set(lasting_evidence(pattern)) == {""}


@pytest.mark.parametrize(
    "pattern",
    [
        "still compiling",
        "2026-01-05 10:{clock} working",
        "17670{n:05}.25 working, elapsed: {n}",
        "running for {n} seconds",
        "queue size {noise}",
        "request {id} served",
        "rss {n} MB",
        "[{n}.250] the queue is empty",
        "no data for 1h{n}m3s",
        "Process 4{n:03} started",  # as a counter, it would be new work at every attempt
        "retrying shard 3, attempt {n}",
        "Evaluating:  12%|█▏        | 12/100 [{clock}<00:31,  2.00it/s]",
    ],
)
def test_anything_else_is_only_a_sign_of_life(pattern):
    assert set(lasting_evidence(pattern)) == {"life"}


def test_a_new_line_about_compiling_saving_or_moving_data_is_progress_once():
    reader = WorkReader()
    for line in ("Compiling train_step", "saving the final model", "Collecting jaxlib"):
        assert [reader.feed(line), reader.feed(line)] == ["progress", "life"]


def test_an_evaluation_counts_each_time_that_it_begins_again():
    reader = WorkReader()
    rounds = [[reader.feed(f"batch {n} of 6") for n in range(6)] for _ in range(20)]
    assert rounds[-1] == ["life", *["progress"] * 5]


@pytest.mark.parametrize(
    ("line", "checkpointed", "carried_on"),
    [
        ("saved checkpoint for epoch 3", True, False),
        ("Resuming from epoch 4", True, True),
        ("pretraining is done already", False, True),
        ("Loaded the latest checkpoint from gs://b/run", False, True),
        ("Loading checkpoint shards: 100%", False, False),  # the pretrained model
        ("No checkpoint to resume from, starting from scratch", False, False),
        ("resume=True save_dir=/mnt/checkpoints", False, False),
        ("saving the final model", False, False),
    ],
)
def test_what_it_says_of_checkpoints(line, checkpointed, carried_on):
    reader = WorkReader()
    reader.note(line)
    assert (reader.checkpointed, reader.carried_on) == (checkpointed, carried_on)
