"""Builds chunkwise-slim from chunkwise's source and metadata, so that the two cannot drift."""

import re
import runpy
import tomllib
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

LEFT_OUT = {"huggingface-hub", "safetensors", "torch", "transformers"}
HERE = Path(__file__).resolve().parent
# A source distribution carries its own copy of what a checkout has one folder up.
FULL = HERE / "full" if (HERE / "full").is_dir() else HERE.parent


class Metadata(MetadataHookInterface):
    def update(self, metadata):
        full = tomllib.loads((FULL / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        for name in ("classifiers", "keywords", "license", "requires-python", "scripts"):
            metadata[name] = full[name]
        metadata["version"] = runpy.run_path(str(FULL / "src/chunkwise/version.py"))["__version__"]
        metadata["description"] = f"{full['description']} Without torch and transformers."
        readme = (FULL / "README.md").read_text(encoding="utf-8")
        metadata["readme"] = {"text": readme, "content-type": "text/markdown"}
        metadata["dependencies"] = [
            each for each in full["dependencies"] if re.match(r"[\w.-]+", each)[0] not in LEFT_OUT
        ]
        extras = full["optional-dependencies"]
        metadata["optional-dependencies"] = {
            name: [each.replace("chunkwise[", "chunkwise-slim[") for each in requirements]
            for name, requirements in extras.items()
            if name != "dev"
        }


class Files(BuildHookInterface):
    def initialize(self, version, build_data):
        if self.target_name == "sdist":
            names = ("src/chunkwise", "pyproject.toml", "README.md", "LICENSE")
            build_data["force_include"] |= {str(FULL / name): f"full/{name}" for name in names}
        else:
            build_data["force_include"][str(FULL / "src/chunkwise")] = "chunkwise"
            build_data["extra_metadata"][str(FULL / "LICENSE")] = "LICENSE"
