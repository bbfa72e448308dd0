"""Samsung's device runtime for circle, in the release that the runtime table describes."""

from edgewright.build.runtimes.guest import CircleGuest
from edgewright.build.runtimes.libraries import Library


class Onert(CircleGuest):
    accepts = "onert"
    library = Library("onert", ("libonert.so", "libbackend_cpu.so"), version="0.1.0")
