"""Known mistakes, each as a golden with one step replaced. mistakes.toml describes them."""
