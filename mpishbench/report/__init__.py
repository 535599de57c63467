"""Tables, figures and the HTML page. Nothing here imports torch."""
