from tests.faults.conftest import box as box
from tests.hardening import agents
from tests.support.waiting import eventually


async def test_an_agent_whose_memory_is_damaged_takes_up_its_trainer_again(box):
    await box.train(keeper=True)
    root, agent = next(box.disk(1).glob("home/*/.tpudeck")), box.process(1, "serve")
    before, memory = agents.status(root), root / "agent.json"
    agent.suspend()
    memory.write_bytes(memory.read_bytes()[:200])
    agent.kill()

    def back():
        now = agents.status(root)
        return now and now.order and now.pid and now.report.tick[0] > before.report.tick[0] and now

    now = await eventually(back, "the keeper to give it the run again", 120)
    assert (now.pid, now.disk, now.order) == (before.pid, before.disk, before.order)
    assert "agent.json was damaged" in box.lab.agents_said()
