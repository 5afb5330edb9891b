"""The record counts of a run, and their text in the summary."""

from collections import Counter

from msgspec import Struct, field


class StreamCounters(Struct):
    """The record counts of one stream.

    Attributes:
        accepted_count: The records that got a 202, which the API may apply later. They are not in `sent_count`.
        already_deleted_count: The sent records whose DELETE found no resource.
        unchanged_count: The records that were not sent because the API already has their content.
        skipped_count: The records that the config discarded, or that a later version in the same group replaced.
        superseded_count: The failed records that a later write replaced, and that were removed from the errors file.
        counts_by_method: The records that were sent or accepted, by the HTTP method of their write.
    """

    read_count: int = 0
    sent_count: int = 0
    accepted_count: int = 0
    already_deleted_count: int = 0
    unchanged_count: int = 0
    skipped_count: int = 0
    rejected_count: int = 0
    unknown_count: int = 0
    superseded_count: int = 0
    counts_by_method: Counter[str] = field(default_factory=Counter)

    @property
    def failed_count(self) -> int:
        """The number of records that were rejected or whose outcome is unknown."""
        return self.rejected_count + self.unknown_count

    @property
    def submitted_count(self) -> int:
        """The number of records that were sent or accepted."""
        return self.sent_count + self.accepted_count

    @property
    def unfinished_count(self) -> int:
        """The number of records that were read and have no result."""
        finished_count = self.submitted_count + self.unchanged_count + self.skipped_count + self.failed_count
        return self.read_count - finished_count

    def to_dict(self) -> dict[str, int]:
        """Return the number of records that were read, and of those with each outcome, by their public names."""
        return {
            "records": self.read_count,
            "sent": self.sent_count,
            "accepted": self.accepted_count,
            "unchanged": self.unchanged_count,
            "skipped": self.skipped_count,
            "rejected": self.rejected_count,
            "unknown": self.unknown_count,
        }

    def format_summary(self) -> str:
        """Return the counts as one line for the log."""
        sent_summary = f"{self.sent_count} sent"
        if self.already_deleted_count:
            sent_summary += f" ({self.already_deleted_count} already deleted)"
        parts = [sent_summary]
        if self.accepted_count:
            parts.append(f"{self.accepted_count} accepted")
        if self.unchanged_count:
            parts.append(f"{self.unchanged_count} unchanged")
        parts += [
            f"{self.skipped_count} skipped",
            f"{self.rejected_count} rejected",
            f"{self.unknown_count} unknown",
        ]
        if self.superseded_count:
            parts.append(f"{self.superseded_count} of the failed superseded by a later record")
        if self.unfinished_count:
            parts.append(f"{self.unfinished_count} unfinished")

        summary = ", ".join(parts)
        if self.counts_by_method:
            method_counts = [f"{count} {method}" for method, count in sorted(self.counts_by_method.items())]
            summary += f"; by method: {', '.join(method_counts)}"
        return summary
