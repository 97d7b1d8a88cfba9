"""`kassay check`, on which the other commands build."""
