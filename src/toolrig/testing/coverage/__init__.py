"""The coverage gate: what each tool must have been seen to do, held against what was seen."""
