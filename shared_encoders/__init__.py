"""What both branches read: text encoders, image backbones and DAMSM."""
