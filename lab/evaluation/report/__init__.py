"""A run's `report.json` and `report.html`."""
