"""The cause, a counter-example and the fix for each kind of finding and each known mistake."""

from kassay.explanations.entries import Entry, all_entries, entries_named, find_entry

__all__ = ["Entry", "all_entries", "entries_named", "find_entry"]
