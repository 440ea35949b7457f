"""Files to columns of cells, and back. No cell gets a type here. docs/command-line.md states the rules."""
