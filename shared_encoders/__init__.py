"""What both branches read: text encoders, image trunks and DAMSM."""
