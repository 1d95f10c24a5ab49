"""Moving bytes between files and memory, over each route, and making files durable."""
