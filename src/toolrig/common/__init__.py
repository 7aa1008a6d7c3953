"""What every layer needs, and that is about none of them."""
