"""The `bakeline` command, one module for each verb."""
