"""Runs kept in TOML files, and the recipes, which are such files that ship with tpudeck."""

from tpudeck.config.run_files.composing import load
from tpudeck.config.run_files.reading import Recipe, recipe, recipes

__all__ = ["Recipe", "load", "recipe", "recipes"]
