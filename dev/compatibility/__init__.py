"""What users and running pods depend on. docs/compatibility.md describes it."""
