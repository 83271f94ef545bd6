"""What may come with an image beside its captions: boxes, graphs, dialogs and the like."""
