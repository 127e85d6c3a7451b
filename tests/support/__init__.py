"""What the operator and model tests share: sessions, graph builders and references."""
