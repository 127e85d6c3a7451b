"""`brolly serve`: OpenAI's HTTP API over a language model or an embedding model."""
