"""Decides whether a finished query received every record, and whether it must be read again."""

from collections.abc import Sequence
from contextlib import suppress

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from tap_rest.pagination.controller import PaginationController
from tap_rest.pagination.data_loss import DataLossRisk, IncompleteResultError
from tap_rest.pagination.key_counter import KeyCounter, KeyHashSet, compute_key_hashes, compute_record_hashes

MAX_PASS_COUNT = 3


class CompletenessVerifier:
    """Counts the distinct keys of a query over one or more passes. It sends no requests.

    The caller passes each chunk to `register_records`. When the controller is
    finished, it calls `finish_pass`, and reads the query again from its first
    page for as long as that returns true. Then it calls `verify`.
    """

    def __init__(self, key_columns: Sequence[str]) -> None:
        self._key_columns = key_columns
        self._counter = KeyCounter()
        self._earlier_passes: list[KeyHashSet] = []
        self._reread_record_hashes = KeyHashSet()  # The whole records of the current pass, unless it is the first.
        self._known_key_count = 0  # The distinct keys of the earlier passes.
        self._repeat_count = 0
        self._has_total_decreased = False
        self._has_unresolved_shift = False

    @property
    def is_rereading(self) -> bool:
        """Whether the current pass is not the first."""
        return bool(self._earlier_passes)

    @property
    def has_repeated_keys(self) -> bool:
        """Whether the finished query received any key more than once."""
        return self.is_rereading or self._repeat_count > 0

    def reset_keys(self) -> None:
        """Forget the keys so far, because a new query with a later `since` may return them again."""
        self._counter = KeyCounter()

    def register_records(self, records: list[Record]) -> list[Record]:
        """Count the keys of one chunk, and return the records that an earlier pass is not known to have received."""
        key_hashes = []
        if self._key_columns:
            with suppress(KeyError):  # A raw record has only the fields of the catalog's key.
                key_hashes = compute_key_hashes(records, self._key_columns)
        self._counter.add_keys(key_hashes, records)
        if not self._earlier_passes or not key_hashes:
            return records

        self._reread_record_hashes.add_hashes(compute_record_hashes(records))
        new_hashes = set(key_hashes)
        for hash_set in self._earlier_passes:
            new_hashes = new_hashes - hash_set.recent_hashes
        return [record for record, key_hash in zip(records, key_hashes, strict=True) if key_hash in new_hashes]

    def finish_pass(self, controller: PaginationController) -> bool:
        """Evaluate the pass that `controller` finished, and return whether to read the query again."""
        counter = self._counter
        # Records cannot shift within one response, so its repeated keys matter only for the comparison with a total.
        are_repeats_relevant = controller.position.page_count > 1 or controller.totals.has_record_total
        self._repeat_count = counter.count_repeats() if are_repeats_relevant else 0
        self._has_total_decreased |= controller.totals.has_decreased
        self._has_unresolved_shift = False
        if not self._has_shifted(controller):
            return False

        key_count = KeyHashSet.count_distinct([*self._earlier_passes, counter.hashes])
        if self.is_rereading:
            if not self._has_total_decreased:  # Otherwise the union includes deleted records.
                self._repeat_count = min(self._repeat_count, max(counter.key_count - key_count, 0))
            # If a second look finds nothing new, the repeats are a property of the data.
            if key_count == self._known_key_count:
                if not controller.totals.has_total:  # Only a configured total must be met by distinct keys.
                    record_count = KeyHashSet.count_distinct([self._reread_record_hashes])
                    self._repeat_count = min(self._repeat_count, counter.key_count - record_count)
                return False
            if not self._has_shifted(controller):
                return False

        can_identify_records = counter.key_count > 0 and counter.are_keys_unique
        if not can_identify_records or len(self._earlier_passes) + 1 == MAX_PASS_COUNT:
            self._has_unresolved_shift = True
            return False

        self._known_key_count = key_count
        self._earlier_passes.append(counter.hashes)
        self._reread_record_hashes = KeyHashSet()
        self._counter = KeyCounter()
        return True

    def verify(self, controller: PaginationController, *, has_bookmark: bool) -> set[DataLossRisk]:
        """Return the reasons not to advance a bookmark after the last pass.

        Args:
            controller: The controller of the last pass.
            has_bookmark: Whether a bookmark that does not advance makes the next run read the same range.

        Raises:
            IncompleteResultError: Too many records of the total are missing.
            RestError: The pages shifted in every pass, and no bookmark can defer the reread.
        """
        risks = set()
        if self._has_unresolved_shift:
            if not has_bookmark:
                raise self._build_shift_error()
            risks.add(DataLossRisk.PAGES_SHIFTED)

        shortfall = controller.find_shortfall(self._get_repeated_record_count(controller))
        if shortfall and shortfall.is_significant:
            raise IncompleteResultError(shortfall.message)
        if shortfall:
            risks.add(DataLossRisk.BELOW_TOTAL)
        return risks

    def _has_shifted(self, controller: PaginationController) -> bool:
        if DataLossRisk.MAX_PAGES_REACHED in controller.data_loss_risks:
            return False
        has_moved_records = self._repeat_count > self._counter.overlap_count
        if controller.is_positional and (controller.totals.has_decreased or has_moved_records):
            return True
        if not self._repeat_count:
            return False
        return controller.find_shortfall(self._get_repeated_record_count(controller)) is not None

    def _get_repeated_record_count(self, controller: PaginationController) -> int:
        """Convert the repeated keys to the records that a total counts, each of which `explode` gives many keys."""
        record_count = controller.position.record_count
        if self._counter.key_count <= record_count:
            return self._repeat_count
        return self._repeat_count * record_count // self._counter.key_count

    def _build_shift_error(self) -> RestError:
        if not self.is_rereading:
            return RestError(
                "Page drift: the total decreased during the sync, so records may have shifted to pages that were "
                "already read. Set unique `primary_keys`, which lets the tap read the pages again without duplicates."
            )
        return RestError(
            f"Page drift: records shifted between pages in each of {MAX_PASS_COUNT} passes, so some may be missing. "
            "Request a stable sort order, such as by ID, use keyset pagination, or split the query with `for_each`."
        )
