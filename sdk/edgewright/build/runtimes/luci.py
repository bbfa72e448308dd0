"""Samsung's reference interpreter for circle. No registry has it: it is the device's own, or the user's."""

from edgewright.build.runtimes.guest import CircleGuest
from edgewright.build.runtimes.libraries import Library


class Luci(CircleGuest):
    accepts = "luci"
    library = Library("luci", ("libcircle_interpreter_cffi.so",))
