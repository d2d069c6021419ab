"""What later releases must keep. docs/compatibility.md describes it."""
