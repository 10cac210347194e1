//! Patterns in which `*` is any run of bytes, and nothing else is special.

/// Whether one of `patterns` matches the whole of `name`.
pub fn matches_any(patterns: &[impl AsRef<str>], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern.as_ref().as_bytes(), name.as_bytes()))
}

/// Whether `pattern` matches the whole of `name`.
///
/// If `name` is itself a pattern, only a `*` can match its `*`. So the answer is then whether
/// `pattern` matches all that `name` does.
pub fn matches(pattern: &[u8], name: &[u8]) -> bool {
    matches_pieces(pattern.split(|byte| *byte == b'*'), name)
}

/// Whether `name` is these `pieces` in order, with any bytes between each two of them.
pub(crate) fn matches_pieces<'a>(
    mut pieces: impl DoubleEndedIterator<Item = &'a [u8]>,
    name: &[u8],
) -> bool {
    let Some(mut rest) = name.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        match rest.windows(piece.len()).position(|window| window == piece) {
            Some(at) => rest = &rest[at + piece.len()..],
            None => return false,
        }
    }
    rest.ends_with(last)
}
