//! Transport, watches, caches, queues, leader election and the apply engine.
