"""Print pip constraints that hold each dependency to the lowest version that setup.cfg allows."""

import configparser
import re
import sys
from pathlib import Path

# The other extras are for working on gorg, and need no floors.
USERS_EXTRAS = ("distributed", "examples", "onnx")


def constraints(setup: str) -> list[str]:
    config = configparser.ConfigParser()
    config.read_string(setup)
    extras = config["options.extras_require"]
    lists = [config["options"]["install_requires"], *(extras[name] for name in USERS_EXTRAS)]
    for requirement in " ".join(lists).split():
        if ">=" not in requirement:
            sys.exit(f"setup.cfg gives no lowest version of {requirement}")
    floors = re.findall(r"([\w.-]+)>=([\w.]+)", " ".join([*lists, *extras.values()]))
    return sorted({f"{name}=={version}" for name, version in floors})


if __name__ == "__main__":
    print(*constraints((Path(__file__).parents[1] / "setup.cfg").read_text("utf-8")), sep="\n")
