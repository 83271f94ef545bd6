"""What the papers' generators and discriminators build on."""
