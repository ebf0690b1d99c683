"""Writing to a terminal. Results go to standard output; progress and errors to standard error."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
import rich.progress
from rich.console import Console
from rich.filesize import decimal

from latentmill.progress import Progress


def printable(text: str) -> str:
    """Ids and paths come from anywhere, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def show(text: str = "") -> None:
    click.echo(printable(text))


def show_some(lines: Sequence[str], most: int = 20, indent: str = "  ") -> None:
    for line in lines[:most]:
        show(f"{indent}{line}")
    if len(lines) > most:
        show(f"{indent}and {len(lines) - most:,} more, which --json lists")


def show_json(**values: object) -> None:
    click.echo(json.dumps(values))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never wrapped or cut, with numbers to the right."""
    body = list(rows)
    right = [isinstance(cell, int) for cell in body[0]] if body else [False] * len(header)
    lines = [header, *([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (c.rjust(w) if r else c.ljust(w) for c, w, r in zip(line, widths, right, strict=True))
        show("  ".join(cells).rstrip())


def complain(message: str) -> None:
    click.echo(f"{click.style('error:', fg='red', bold=True)} {printable(message)}", err=True)


def size(count: float) -> str:
    return decimal(round(count))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Bars(Progress):
    """Live bars on a terminal. In a log file, a line every ten seconds of progress."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=600,
            disable=not self._console.is_terminal,
        )
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._lock, self._printed, self._last_line = threading.Lock(), time.monotonic(), ""

    @contextmanager
    def live(self) -> Iterator[None]:
        """Bars show while this lasts, and leave the screen clear for results."""
        try:
            if self._console.is_terminal:
                self._bars.start()
            yield
        finally:
            self._bars.live.stop()
            with self._lock:
                while self._tasks:
                    self._bars.remove_task(self._tasks.popitem()[1])

    def say(self, text: str) -> None:
        self._console.print(printable(text))

    def show(self, label: str, done: int, total: int) -> None:
        with self._lock:
            if self._console.is_terminal:
                if label not in self._tasks:
                    self._tasks[label] = self._bars.add_task(label, total=total, completed=done)
                self._bars.update(self._tasks[label], completed=done, total=total)
            elif time.monotonic() > self._printed + 10 and (line := f"{label}: {done}/{total}") != self._last_line:
                self._printed, self._last_line = time.monotonic(), line
                self.say(line)
