"""The stages of `sweep`: find the files, judge those that are not done, and keep count."""
