def uncut(pieces: list) -> list:
    return pieces
