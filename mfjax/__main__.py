"""`python -m mfjax` is the `mfjax` command."""

from mfjax.cli import main

if __name__ == "__main__":
    main()
