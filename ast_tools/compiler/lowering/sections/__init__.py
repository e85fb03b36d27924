"""Whether sections are independent, and the launches that run them."""
