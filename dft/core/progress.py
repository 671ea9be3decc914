"""Messages and progress bars. They go to standard error, so that standard output holds only results."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def create_progress_bar(transient: bool = False) -> Progress:
    """A transient bar leaves no trace, so that an error which ends it is the only line in a log."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    hidden = transient and not console.is_terminal
    return Progress(*columns, console=console, transient=transient, disable=hidden)
