"""Checks a file against speedscope's schema, and prints its weighted stacks as JSON."""

import json
import sys
from pathlib import Path

import jsonschema


def main(path: str, schema: str) -> None:
    file = json.loads(Path(path).read_text())
    jsonschema.validate(file, json.loads(Path(schema).read_text()))
    frames = file["shared"]["frames"]
    stacks = [
        ([frames[index]["name"] for index in stack], weight)
        for profile in file["profiles"]
        for stack, weight in zip(profile["samples"], profile["weights"], strict=True)
    ]
    json.dump(stacks, sys.stdout)


main(*sys.argv[1:])
