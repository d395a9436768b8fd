"""The page of `ciic serve`. Only `page` needs Gradio."""
