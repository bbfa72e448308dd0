"""edge doctor"""

from dataclasses import asdict

from edgewright.cli.options import CONNECTING, command, shared
from edgewright.cli.output import print_json, print_table
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import EdgeError


@command("edge doctor", "edge doctor --device pi@raspberrypi.local")
@shared("board", "toolchain", *CONNECTING)
def doctor(settings: Settings) -> None:
    """Show what this host and any named devices have and lack, and how to get it.

    The compiler and the emulator are checked for --board, or else for rpi5.
    """
    from edgewright.api.doctor import Finding, examine_device, examine_host
    from edgewright.targets.boards import find_board

    board = find_board(settings.board) if settings.board else None
    progress("Trying the compiler")
    places = {"This host": list(examine_host(board or find_board("rpi5"), settings.toolchain))}
    for target in settings.named_devices():
        if target == "emulator":
            continue
        progress(f"Connecting to {target}")
        try:
            with settings.connect(target) as device:
                places[target] = list(examine_device(device, board))
        except EdgeError as error:
            places[target] = [Finding("Connection", False, str(error), needed=True)]
    lacking = [
        f"{place}: {f.what}" for place, found in places.items() for f in found if f.needed and not f.ok
    ]
    if settings.json:
        checks = [{"where": place, **asdict(finding)} for place, found in places.items() for finding in found]
        print_json({"ok": not lacking, "checks": checks})
    else:
        for place, found in places.items():
            print_table(place, ["", "", ""], [(f.what, "ok" if f.ok else "missing", f.detail) for f in found])
    if lacking:
        raise EdgeError(f"Something that is needed does not work ({'; '.join(lacking)}).")
