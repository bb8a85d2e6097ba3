"""What every service process needs: start and shutdown, its event loop, and load control."""
