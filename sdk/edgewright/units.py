"""Numbers and names as people read them."""


def size(count: float) -> str:
    for unit, step in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= step:
            return f"{count / step:.1f} {unit}"
    return f"{count:.0f} B"


def amount(count: float) -> str:
    for unit, step in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= step:
            return f"{count / step:.1f} {unit}"
    return f"{count:.0f}"


def brief(name: str, most: int = 44) -> str:
    """Some exporters join a dozen names into one. Either end may be what tells two apart."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"


def duration(ms: float) -> str:
    if ms >= 999.5:
        return f"{ms / 1000:.2f} s"
    return f"{ms:.3g} ms" if ms >= 0.9995 else f"{ms * 1000:.3g} µs"
