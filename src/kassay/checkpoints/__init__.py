"""Find the first wrong op by copying values out of a kernel where it runs."""
