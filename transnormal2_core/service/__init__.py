"""The work that the add-on hands to another process: `python -m transnormal2_core.service`."""
