"""From the command line to the trainer's `python`, and through a preemption."""

from contextlib import aclosing

from uv import find_uv_bin

from tpudeck import RunSpec, environment

REPORT = "python -c 'import tokens; print(\"tokens\", tokens.__version__)' && sleep 600"


async def test_what_setup_installed_comes_back_at_the_same_version(box, fleet, wheels):
    async def reports(attempt):
        found = []
        async with aclosing(fleet.logs("box", follow=True)) as batches:
            async for batch in batches:
                texts = (line.text for line in batch if line.attempt == attempt)
                found += [text for text in texts if text.startswith("tokens ")]
                if len(found) == 2:
                    break
        return found

    wheels.publish("tokens", "1")
    await environment.setup(fleet, "box", "tokens")
    await fleet.run("box", RunSpec(REPORT, env={"UV": find_uv_bin()}))
    assert await reports(1) == ["tokens 1"] * 2

    wheels.publish("tokens", "2")
    box.emulator.preempt("box", notice=False)
    assert await reports(2) == ["tokens 1"] * 2


def test_the_reference_recipe_trains(lab):
    lab.up("box", "v4-8")
    lab("run", "box", "-f", "reference", "base_output_directory=$BUCKET_MOUNT", "steps=2")
    name = lab.json("wait", "box")["name"]
    assert (lab.bucket / name / "checkpoints/2").is_dir()


def test_a_launch_puts_back_what_setup_has_changed_since_the_same_launch(box, wheels, tmp_path):
    for version in "12":
        wheels.publish("tokens", version)
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text("import tokens; print('tokens', tokens.__version__)")
    launch = "run", "box", "python train.py", "--sync", code, "--pip", "tokens==1", "--follow"
    box(*launch)
    box("setup", "box", "--pip", "tokens==2")
    assert "tokens 1" in box(*launch).stdout
