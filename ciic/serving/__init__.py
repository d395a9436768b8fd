"""The page and the endpoint of `ciic serve`. Only `page` needs Gradio."""
