"""A caption file as a reader found it."""

from dataclasses import dataclass, field

from captioner.data.images import CaptionedImage


@dataclass
class CaptionFile:
    format: str
    images: list[CaptionedImage]
    # What the reader decided or passed over, for `ciic inspect`.
    notes: list[str] = field(default_factory=list)
    # Whether the photos are inside the file.
    holds_photos: bool = False
