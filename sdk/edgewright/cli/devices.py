"""What the commands that work on several devices share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from edgewright.cli.output import note, print_json
from edgewright.cli.progress import progress
from edgewright.errors import EdgeError, InputError

if TYPE_CHECKING:
    from edgewright.api.fleet import Outcome

PARALLEL = click.option(
    "--parallel", type=click.IntRange(1), default=32, metavar="N", help="Devices at a time. Default: 32."
)


def conclude(outcomes: Sequence[Outcome], as_json: bool, **facts: Any) -> None:
    """Prints the JSON if that is wanted, and raises if any device failed."""
    from edgewright.api.fleet import SkippedError

    progress.clear()
    errors = {outcome.device: outcome.error for outcome in outcomes if outcome.error}
    causes = list({str(e): e for e in errors.values() if not isinstance(e, SkippedError)}.values())
    skipped = sum(isinstance(error, SkippedError) for error in errors.values())
    failure: EdgeError | None = None
    if len(causes) == 1 and len(errors) == len(outcomes) and not skipped:
        failure = causes[0]
    elif errors:
        for cause in causes:
            note(str(cause), "red")
        failed = [name for name, error in errors.items() if not isinstance(error, SkippedError)]
        rest = f" The canary's failure left {skipped} untouched." if skipped else ""
        all_input = len(errors) == len(outcomes) and all(isinstance(cause, InputError) for cause in causes)
        kind = InputError if all_input else EdgeError
        failure = kind(f"{len(failed)} of {len(outcomes)} devices failed: {', '.join(failed)}.{rest}")
    if as_json:
        devices = [outcome.to_json() for outcome in outcomes]
        print_json({"ok": not failure, "error": failure and str(failure), "devices": devices, **facts})
    if failure:
        raise failure
