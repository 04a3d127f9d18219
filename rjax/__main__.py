"""`python -m rjax`."""

from rjax.cli.main import main

main()
