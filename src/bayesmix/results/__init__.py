"""What a fit returns: summaries, predictions, ArviZ output and storage."""
