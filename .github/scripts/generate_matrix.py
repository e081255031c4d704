"""Print the matrix for $ARGUMENTS, which are split into words here so that no shell reads them."""

import os
import shlex
import sys

GENERATORS = ("full-sweep", "test-config", "runner-sweep", "runner-model-sweep", "custom")
WRONG_USAGE = 2


def main() -> None:
    try:
        words = shlex.split(os.environ["ARGUMENTS"])
        if not words or words[0] not in GENERATORS:
            raise ValueError(f"they must begin with one of {', '.join(GENERATORS)}")
    except ValueError as error:
        print(f"Cannot use the arguments: {error}.", file=sys.stderr)
        sys.exit(WRONG_USAGE)
    os.execvp("unscathed", ["unscathed", "sweep", *words])


if __name__ == "__main__":
    main()
