"""The files that users keep, as plain values. A released version of each never changes."""
