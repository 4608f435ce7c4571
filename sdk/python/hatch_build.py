"""Writes `caged_client.types` from the OpenAPI document, so that the two cannot differ."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Types(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        document, types = Path(self.root, "../openapi.json"), Path(self.root, "src/caged_client/types.py")
        # A source archive holds the types and not the document.
        if Path(self.root, "PKG-INFO").exists():
            return
        generate = [sys.executable, "-m", "datamodel_code_generator", "--input", document, "--output", types]
        form = ["--input-file-type=openapi", "--output-model-type=typing.TypedDict", "--target-python-version=3.11"]
        words = ["--use-schema-description", "--use-field-description", "--disable-timestamp", "--formatters=builtin"]
        subprocess.run([str(word) for word in generate] + form + words, check=True)
