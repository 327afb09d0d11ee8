"""What every other part needs: errors, checks of arguments, files and types."""
