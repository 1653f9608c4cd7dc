"""Opens a job's inputs as data sets, tables and edge lists, whatever their format."""
