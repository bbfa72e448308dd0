"""edge boards"""

from dataclasses import asdict

from edgewright.cli.options import command, shared
from edgewright.cli.output import print_json, print_table
from edgewright.cli.settings import Settings


@command("edge boards")
@shared(use_config=False)
def boards(settings: Settings) -> None:
    """List the known boards. --board also takes a TOML file of your own."""
    from edgewright.targets.boards import host_board, known_boards

    known = [host_board(), *known_boards().values()]
    if settings.json:
        print_json({"boards": [asdict(board) for board in known]})
    else:
        rows = [(b.name, b.title, b.arch, b.isa, b.cores, b.emulator and b.emulator.cpu) for b in known]
        print_table("", ["Board", "What", "Arch", "Kernels", ">Cores", "Emulated as"], rows)
