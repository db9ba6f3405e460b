"""YuniKorn's applications: their queues, their records and their ends."""
