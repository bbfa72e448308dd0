"""Budgets for CI: whether a profile keeps within stated limits, and keeps up with a saved one."""

from edgewright.errors import InputError
from edgewright.measure.profile import Profile
from edgewright.units import duration, size

DEFAULT_SLOWDOWN_PERCENT = 10.0
_MEMORY_GROWTH = 1.05
_ERROR_GROWTH, _ERROR_FLOOR = 1.5, 1e-4


def breaches(
    profile: Profile,
    baseline: Profile | None = None,
    *,
    latency_ms: float | None = None,
    memory_mb: float | None = None,
    error: float | None = None,
    slowdown: float = DEFAULT_SLOWDOWN_PERCENT,
) -> list[str]:
    """Each limit that the profile breaks, in words. A limit that cannot be judged counts as broken."""
    found = []
    p50 = profile.latency_ms["p50"]
    if latency_ms is not None and profile.emulated:
        found.append("an emulator cannot show that the latency budget holds: name a board with --device")
    elif latency_ms is not None and not p50 <= latency_ms:
        found.append(f"the median latency is {duration(p50)}, over the budget of {duration(latency_ms)}")
    used = planned_bytes(profile) if profile.emulated else profile.memory["peak_bytes"]
    if memory_mb is not None and not used <= memory_mb * 1e6:
        found.append(f"it takes {size(used)} of memory, over the budget of {size(memory_mb * 1e6)}")
    if error is not None and (profile.error is None or not profile.error <= error):
        measured = "not finite" if profile.error is None else f"{profile.error:.2g}"
        found.append(f"the error is {measured}, over the budget of {error:g}")
    return found + (_regressions(profile, baseline, slowdown) if baseline else [])


def planned_bytes(profile: Profile) -> int:
    return sum(profile.memory[f"{part}_bytes"] for part in ("weights", "arena", "state"))


def _regressions(profile: Profile, baseline: Profile, slowdown: float) -> list[str]:
    for key in ("board", "threads", "emulated"):
        if (now := getattr(profile, key)) != (then := getattr(baseline, key)):
            raise InputError(f"The baseline has {key} {then}, and this run {now}. Save a new baseline.")
    found = []
    now, then = profile.latency_ms["p50"], baseline.latency_ms["p50"]
    if not profile.emulated and not now <= then * (1 + slowdown / 100):
        found.append(
            f"the median latency rose by {now / then - 1:.0%} from the baseline's {duration(then)} to "
            f"{duration(now)}, and {slowdown:g}% is allowed"
        )
    now, then = planned_bytes(profile), planned_bytes(baseline)
    if now > then * _MEMORY_GROWTH:
        found.append(f"the weights and the arena grew from the baseline's {size(then)} to {size(now)}")
    now, then = profile.error, baseline.error
    if now is not None and then is not None and now > max(then * _ERROR_GROWTH, _ERROR_FLOOR):
        found.append(f"the error grew from the baseline's {then:.2g} to {now:.2g}")
    return found
