"""Puts the repository's public schema into the package."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PUBLIC_NAMES = ("annotations", "api", "git", "images", "nodes", "recipe", "tenants")
PUBLIC_SCHEMA = [f"{name}.capnp" for name in PUBLIC_NAMES]


class SchemaHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if (root / "src/ramet/schema").is_dir():
            return  # This is an unpacked source archive, which has its copy.
        package = "src/ramet" if self.target_name == "sdist" else "ramet"
        for name in PUBLIC_SCHEMA:
            build_data["force_include"][str(root.parents[1] / "schema" / name)] = f"{package}/schema/{name}"
