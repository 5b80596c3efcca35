"""Plain data that says where tiles lie, how a bag was made and how a network was trained."""
