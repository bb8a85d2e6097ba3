"""The adapter for AG-UI 1.0, at `POST /ag-ui/{app}`."""
