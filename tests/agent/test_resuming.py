"""The step to resume from is found."""

import pytest

from tpudeck_agent.protocol.wire import Assignment, NewestCheckpoint, Resume
from tpudeck_agent.tasks import checkpoints, newest_checkpoint


def newest(folder):
    resume = Resume("--step", folder, "")
    return newest_checkpoint.newest(
        Assignment("1", "box", "1", 0, ("127.0.0.1",), "k", "t", resume=resume)
    )


def test_the_folder_may_use_the_runs_name_but_no_unknown_variable(tmp_path):
    (tmp_path / "box/5").mkdir(parents=True)
    assert newest(f"{tmp_path}/$TPUDECK_RUN") == NewestCheckpoint(5)
    assert "uses $NO_SUCH" in newest(f"{tmp_path}/$NO_SUCH").trouble
    assert "neither" in newest("${RUN:-box}").trouble


@pytest.mark.parametrize(
    ("whole", "unfinished"),
    [
        ("checkpoint-20/trainer_state.json", {"checkpoint-30/model.safetensors": "w"}),
        ("checkpoint-20/trainer_state.json", {"checkpoint-30/trainer_state.json": '{"glob'}),
        ("checkpoint-20/random_states_0.pkl", {"tmp-checkpoint-30/random_states_0.pkl": "r"}),
        ("checkpoint_20", {"checkpoint_tmp": "w", "checkpoint_30": "", "40": "notes"}),
        ("checkpoint_20/_METADATA", {"checkpoint_30.orbax-checkpoint-tmp-17/_METADATA": "{}"}),
    ],
)
def test_only_a_whole_checkpoint_counts(tmp_path, whole, unfinished):
    for name, text in {whole: "{}", whole.replace("20", "9"): "{}", **unfinished}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert newest(str(tmp_path)) == NewestCheckpoint(20)


def test_in_a_bucket_a_folder_needs_its_last_file():
    assert checkpoints.proofs(
        ["checkpoint_5", "checkpoint_7/", "checkpoint-9/", "logs/"], True
    ) == [
        (9, "checkpoint-9/trainer_state.json"),
        (9, "checkpoint-9/random_states_0.pkl"),
        (7, "checkpoint_7/commit_success.txt"),
        (5, "checkpoint_5"),
    ]
