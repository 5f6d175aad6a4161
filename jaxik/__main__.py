"""`python -m jaxik` is the `jaxik` command."""

from jaxik.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
