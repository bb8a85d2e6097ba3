"""Takes over the SDK's Runner, so that the app's own agents run with every call recorded."""
