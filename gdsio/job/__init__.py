"""Planning a job, making its units, and sharing them out."""
