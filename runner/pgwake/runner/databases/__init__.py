"""The databases of a runner, and how they share its workers. One database is the case of one member."""
