"""The pages that workers see. They are authenticated by a token in the URL, and set no cookie."""
