"""The sources of the scrape configuration, alert rules and dashboards that `make generate` writes."""
