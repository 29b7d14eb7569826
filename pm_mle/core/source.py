"""Where a fit's data came from, which the data themselves do not say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """What the command knows of a fit. It has no folders, which would disclose their owner."""

    file: str = ""
    command: str = ""
    # What was assumed in reading the file and declaring the model.
    notes: tuple[str, ...] = ()
