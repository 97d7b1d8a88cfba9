"""Results as one HTML file with no script and no link. The modules lay figures out, and the templates draw them."""
