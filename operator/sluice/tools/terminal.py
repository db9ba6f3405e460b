"""Other people's text must not drive the terminal."""


def harmless(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
