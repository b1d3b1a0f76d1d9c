"""What every layer needs: errors, files, text, progress and signals."""
