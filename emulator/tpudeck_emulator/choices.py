"""The names that a user picks from."""

SCENARIOS = ("empty", "demo")
FAULTS = (
    "api-errors",
    "stockout",
    "slow-create",
    "failed-provisioning",
    "not-admitted",
    "no-queue",
    "unreachable-zone",
    "unfamiliar-replies",
    "quota",
    "rate-limit",
    "expired-token",
    "lost-reply",
    "billing-off",
    "read-only-hosts",
    "firewalled",
)
