"""Using a run: prompts, generation, captioning, editing and export."""
