"""`python -m driver` is the `turn-driver` command."""

from driver.cli.app import main

main()
