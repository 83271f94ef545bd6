"""Training a run: its stages, their lengths and their resumption; experiments; and checks of the machine."""
