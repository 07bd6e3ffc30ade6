import os
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from tpudeck import InvalidInput, RunSpec
from tpudeck.config import run_files
from tpudeck_tui.cli import tpudeck

FILE = """\
format = 1
command = "python train.py"
sync = "src"
pip = ["wandb", "numpy >= 2"]
hang_timeout = "10m"
secrets = ["WANDB_API_KEY"]

[env]
SEED = 7

[arguments]
steps = 100
optimizer.decay = 0.1
"""
DATA = "dataset_type=synthetic"
OUT = "base_output_directory=gs://b/out"


def words(spec, program="python"):
    """What the program would be given, according to bash."""
    env = {"PATH": os.defpath, "TPUDECK_RUN": "first", "TPUDECK_WORKERS": "1"}
    stand_ins = f'{program}() {{ printf "%s\\0" "$@"; }}; cd() {{ :; }}\n'
    printed = subprocess.check_output(["bash", "-c", stand_ins + spec.command], env=env, text=True)
    return printed.split("\0")[:-1]


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("\n", " \t\n  ").replace('"src"', '" src "').encode(),
        FILE.replace("python train", "python\N{NO-BREAK SPACE}train").encode(),
        FILE.replace("hang_timeout", "hang-timeout").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (file := tmp_path / "run.toml").write_bytes(saved)
    assert run_files.load(file, ["steps=5"]) == RunSpec(
        "python train.py steps=5 optimizer.decay=0.1",
        sync=str(tmp_path / "src"),
        pip="wandb 'numpy >= 2'",
        hang_timeout=600,
        secrets=("WANDB_API_KEY",),
        env={"SEED": "7"},
    )


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("retrys = 2", "unknown key, retrys. Did you mean retries"),
        ("python = 3.10", "python must be text in quotes"),
        ('hang_timeout = "soon"', "hang_timeout must be a duration"),
        ("retries = -1", "retries must be from 0"),
        ("format = 2", "newer tpudeck"),
        ('extends = "run.toml"', "extends itself"),
        ("[when.size.big]\npipp = 'a'", "Did you mean pip"),
    ],
)
def test_a_mistake_names_its_file_and_the_way_out(tmp_path, line, complaint):
    (file := tmp_path / "run.toml").write_text(f'command = "x"\n{line}\n')
    with pytest.raises(InvalidInput, match=complaint) as refusal:
        run_files.load(file)
    assert str(file) in str(refusal.value)


def test_maxtext_resumes_and_saves_on_sigterm_with_any_overrides():
    prompt = "prompt=it's $5; `id` $(id) {task}"
    spec = run_files.load("maxtext", [OUT, DATA, "model_name=qwen3-4b", "--steps=10", prompt])
    assert (spec.python, spec.pip) == ("3.12", "--resolution=lowest maxtext[tpu]==0.2.7")
    given = words(spec)
    assert given[:2] == ["-m", "maxtext.trainers.pre_train.train"]
    wanted = {OUT, "run_name=first", "enable_autocheckpoint=true", "model_name=qwen3-4b", prompt}
    assert wanted | {"steps=10"} <= set(given)


def test_maxtext_saves_often_and_prunes_only_checkpoints_that_nobody_asked_for():
    def saving(*overrides):
        given = words(run_files.load("maxtext", [OUT, DATA, *overrides]))
        return {word for word in given if word.startswith(("checkpoint_period", "max_num_"))}

    assert saving() == {"checkpoint_period=100", "max_num_checkpoints_to_keep=5"}
    assert saving("checkpoint_period=100") == {"checkpoint_period=100"}


def test_maxtext_decodes_on_a_gpu_from_a_file_that_extends_it(tmp_path):
    (file := tmp_path / "mine.toml").write_text(
        'extends = "maxtext"\noptions.config = "my model.yml"\n'
        '[arguments]\nhardware = "gpu"\nper_device_batch_size = 4\n'
    )
    spec = run_files.load(file, [OUT, "task=decode"])
    assert "maxtext[cuda12]" in spec.setup and spec.setup.endswith("--with-tf")
    given = words(spec)
    assert given[:3] == ["-m", "maxtext.inference.decode", "my model.yml"]
    assert "per_device_batch_size=4" in given and "task=decode" not in given


def test_torchtitan_gets_its_settings_as_flags():
    given = words(run_files.load("torchtitan", ["devices=8", "training.steps=3"]), "torchrun")
    assert given[0] == "--nproc_per_node=8" and given[-1] == "--training.steps=3"


@pytest.mark.parametrize(
    ("name", "overrides", "complaint"),
    [
        ("maxtxt", [], "Did you mean maxtext"),
        ("maxtext", [], "needs base_output_directory"),
        ("maxtext", [OUT, "hf_path=allenai/c4"], "needs dataset_type"),
        ("maxtext", [OUT, "task=tune"], "Use decode or train"),
        ("maxtext", [OUT, "steps"], "Write it as key=value"),
    ],
)
def test_a_recipe_says_what_it_lacks(name, overrides, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        run_files.load(name, overrides)


def test_a_printed_recipe_is_a_run_file_like_any_other(tmp_path):
    listed = CliRunner().invoke(tpudeck, ["recipes"]).stdout.splitlines()[1:]
    assert [line.split()[0] for line in listed] == ["maxtext", "reference", "torchtitan"]
    (file := tmp_path / "copy.toml").write_text(
        CliRunner().invoke(tpudeck, ["recipes", "reference"]).stdout
    )
    assert run_files.load(file, [OUT]) == run_files.load("reference", [OUT])


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_the_recipes_shell_is_sound():
    specs = [
        run_files.load("maxtext", [OUT, DATA, f"hardware={kind}"]) for kind in ("tpu", "gpu", "cpu")
    ]
    for spec in [*specs, run_files.load("torchtitan")]:
        script = f"{spec.setup}\n{spec.command}\n"
        subprocess.run(["shellcheck", "-s", "bash", "-"], input=script, text=True, check=True)
