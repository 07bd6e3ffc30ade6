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
