"""The kinds of stage, one file each. `base` says what a kind is, and `registry` lists them."""
