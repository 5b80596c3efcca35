"""The zoomable viewer, in which a pathologist reviews regions."""
