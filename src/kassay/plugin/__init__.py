"""All that a plug-in may import: `cases` for a backend of `kassay case`, and `devices`, which loads torch."""
