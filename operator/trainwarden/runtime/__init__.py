"""What any controller needs: informers, stores, work queues, leader election, health checks and Events."""
