"""The goldens and the generators of their inputs, as classes of short steps, of which a mistake replaces one."""
