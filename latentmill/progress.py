"""How long work tells whoever is watching."""


class Progress:
    """Tells no one. The command line draws bars, and a Dagster run writes to its log.

    Both methods may be called from any thread.
    """

    def say(self, text: str) -> None:
        """Something that the user should know."""

    def show(self, label: str, done: int, total: int) -> None:
        """How far the work of that name has come."""
