"""What the name of a number means: a counter, a loss, a rate, or a result on held-out data."""

import re
from enum import IntEnum

HELD_OUT = re.compile(
    r"(?<![a-z])(?:eval(?:uat[a-z]{1,4}|er|s)?|(?:mini)?val(?:id(?:at[a-z]{1,4})?)?|test(?:ing)?"
    r"|predict[a-z]{0,4}|dev(?=[ _/](?:loss|acc|set))|held.?out)"
    # Not a file, a folder or a host in the line's prefix.
    r"(?![a-z]|[\w/]{0,60}\.py|-\w)"
)
TRAINING = re.compile(r"(?<![a-z])(?:(?:pre)?train(?:ing)?|fine-?tuning)(?![a-z]|[\w/]{0,60}\.py)")


class Counts(IntEnum):
    """What a counter counts. Of several in one line, the highest is the step."""

    EPOCHS = 1
    FRACTION = 2  # n/N under no name
    BATCHES = 3
    AMOUNT = 4  # "steps: 100", which is as often a setting
    INDEX = 5  # "[100] loss=3.2", as CLU writes it
    STEPS = 6
    ALL_STEPS = 7  # its name says that it goes on through epochs


_OWNER = r"(?:(?:train(?:er|ing)?|learner|time|progress|metrics|stats|cur(?:rent)?)_)?"
_COUNTERS = {
    Counts.ALL_STEPS: r"(?:global_?(?:step|iter|update)s?|num_updates|total_timesteps|env_steps?"
    r"|(?:opt|optim|optimizer|update|gradient)_step)",
    Counts.STEPS: r"(?:(?:time)?step|iter(?:ation)?|itr?|update)(?:_(?:i|idx|id|num|no|count))?",
    Counts.AMOUNT: r"(?:(?:num|n|env)_)?(?:(?:time)?steps|iter(?:ation)?s|updates)",
    Counts.BATCHES: r"(?:mini_?)?batch(?:_(?:i|idx|id|num|no))?",
    Counts.EPOCHS: r"epoch",
}
_COUNTER = re.compile(_OWNER + "(?:" + "|".join(f"({name})" for name in _COUNTERS.values()) + ")")
_NO_COUNTER_WORDS = (
    "per warmup max min every total last best from to until start next first of decay accumulation"
    " skipped resume save the a"
)
_NO_COUNTER_AFTER = frozenset(_NO_COUNTER_WORDS.split())

_PLAIN = {"loss", "losses", "train", "training", "learning", "total", "step", "batch", "metrics"}
_AVERAGED = _PLAIN | {"avg", "average", "mean", "running", "smooth", "smoothed", "ema", "epoch"}
_MINOR = {"z", "aux", "reg", "l1", "l2", "kl", "entropy", "router", "moe", "mtp", "balancing"}
_NO_LOSS = re.compile(
    r"\b(?:scal(?:e|er|ing)|weights?|coeff?|factor|multiplier|ratio|alpha|lambda|std|var|best|min"
    r"|max|lowest|target|threshold|time|fn|type|final|count|tokens)\b"
)
_OTHER_WORD_FOR_LOSS = re.compile(r"\b(?:nll|xent|cross entropy|ce|mse)$")

_SECOND = r"_(?:per_)?s(?:ec(?:ond)?)?"
_RATES = (
    ("tokens/s/device", rf"tok(?:en)?s?{_SECOND}_(?:per_)?(?:device|gpu|chip)"),
    ("tokens/s/device", r"tps"),  # TorchTitan's is for one device
    ("tokens/s", rf"tok(?:en)?s?{_SECOND}"),
    (
        "examples/s/device",
        rf"(?:samples|examples|images|img|seqs){_SECOND}_(?:per_)?(?:device|core)",
    ),
    ("examples/s", rf"(?:samples|examples|images|img|seqs){_SECOND}"),
    ("steps/s", rf"(?:steps?|it|iters?|batches){_SECOND}|sps|ups"),
)
_RATE = re.compile(r"(?<![a-z])(?:" + "|".join(f"({name})" for _, name in _RATES) + r")$")
_STEP_TIME = re.compile(
    r"^(?:dt|seconds)$|(?:step_time(?:_seconds)?|s(?:ec)?_(?:per_)?(?:step|it))$"
)
# Only a training loop would print these beside a step.
MEASURE = re.compile(
    r"(?<![a-z])(?:lr|learning_rate|g(?:rad)?_?norm|acc(?:uracy)?|ppl|perplexity|bp[bcd]|psnr|mfu"
    r"|train_time)(?![a-z])"
)
SETTING = re.compile(
    r"(?:^|_)(?:seed|batch_size|num_(?:envs|layers|heads|workers|epochs)|epochs|dim|dropout|warmup"
    r"|weight_decay|gamma|every|interval|freq|coeff?)(?:_|$)"
)
REWARD = re.compile(r"(?<![a-z])(?:rew|rewards?|returns?)(?![a-z]|_(?:scal|weight|clip|code))")


def normal(name: str) -> str:
    """Respell `train/GradNorm` as `train_grad_norm`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", "_", name)
    return "_".join(re.findall(r"[a-z\d]+", spaced.lower()))


def counts(word: str, before: str) -> Counts | None:
    """Return what a number counts, given the last word of its name and the word before that."""
    if before in _NO_COUNTER_AFTER or not (found := _COUNTER.fullmatch(word)):
        return None
    kind = list(_COUNTERS)[(found.lastindex or 1) - 1]
    if kind is Counts.STEPS and (before == "global" or word.startswith("train")):
        return Counts.ALL_STEPS
    is_owned = before in ("global", "learner") or word.startswith("learner")
    return Counts.ALL_STEPS if kind is Counts.AMOUNT and is_owned else kind


def loss_rank(name: str) -> int | None:
    """Return 0 for the loss itself, and more for an average, a part, or a minor part."""
    pieces = set(name.split("_"))
    spaced = name.replace("_", " ")
    if _NO_LOSS.search(spaced):
        return None
    if not any(piece.endswith(("loss", "losses")) for piece in pieces):
        return 3 if _OTHER_WORD_FOR_LOSS.search(spaced) else None
    if pieces <= _AVERAGED:
        return 0 if pieces <= _PLAIN else 1
    return 4 if pieces & _MINOR and "cross" not in pieces else 2


def rate_unit(name: str) -> str:
    found = _RATE.search(name)
    return _RATES[found.lastindex - 1][0] if found and found.lastindex else ""


def is_step_time(name: str, unit: str) -> bool:
    # A bare "time" in seconds is often the time since the start.
    return bool(_STEP_TIME.search(name)) or (name == "time" and unit == "ms")
