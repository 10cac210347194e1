//! Whether a request's path is one that a rule names, however the server will read it.
//!
//! Servers disagree on how to normalise a path. So none is normalised here: a path that one of them
//! could take for another is refused.

use percent_encoding::percent_decode_str;

/// Some chains of servers decode a path more than once.
const MOST_DECODINGS: usize = 3;

/// `*` in `pattern` is any run of characters. The path must be [plain](is_plain).
pub(super) fn matches(pattern: &str, path: &str) -> bool {
    matches_as_written(pattern, path)
        && matches_as_written(&without_parameters(pattern), &without_parameters(path))
}

/// As Java's servers read it, perhaps behind one that decodes it.
fn without_parameters(path: &str) -> String {
    let bare = path.split('/').map(|segment| {
        let lower = segment.to_ascii_lowercase();
        let end = [";", "%3b", "%253b"].into_iter().filter_map(|mark| lower.find(mark)).min();
        &segment[..end.unwrap_or(segment.len())]
    });
    bare.collect::<Vec<_>>().join("/")
}

fn matches_as_written(pattern: &str, path: &str) -> bool {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let pieces: Vec<_> = pattern.split('*').collect();
    let decoded_pieces: Vec<_> = pieces.iter().map(|piece| decoded(piece)).collect();
    has_in_order(path, &pieces) && has_in_order(&decoded(path), &decoded_pieces)
}

fn has_in_order(text: &str, pieces: &[impl AsRef<str>]) -> bool {
    let [first, middle @ .., last] = pieces else {
        return pieces.iter().all(|whole| whole.as_ref() == text);
    };
    let inner = text.strip_prefix(first.as_ref()).and_then(|rest| rest.strip_suffix(last.as_ref()));
    let skip = |rest, piece: &_| Some(str::split_once(rest, AsRef::<str>::as_ref(piece))?.1);
    inner.and_then(|inner| middle.iter().try_fold(inner, skip)).is_some()
}

/// Whether `path` stays where it seems to lead, after any number of decodings.
pub(super) fn is_plain(path: &str) -> bool {
    let mut path = path.to_owned();
    for _ in 0..MOST_DECODINGS {
        // Java's servers drop what follows a `;`, and Windows a final space.
        let is_dots = |segment: &str| {
            matches!(segment.split(';').next().unwrap_or_default().trim(), "." | "..")
        };
        let is_odd = |c: char| c.is_control() || matches!(c, '\\' | '?' | '#');
        if !path.starts_with('/') || path.split('/').any(is_dots) || path.contains(is_odd) {
            return false;
        }
        // `%u002e` is a dot to some, and so is an overlong UTF-8 sequence.
        match percent_decode_str(&path).decode_utf8() {
            Ok(_) if path.to_ascii_lowercase().contains("%u00") => return false,
            Ok(decoded) if decoded == path => return true,
            Ok(decoded) => path = decoded.into_owned(),
            Err(_) => return false,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_pattern_covers_the_whole_path() {
        for (pattern, path, expected) in [
            ("/v1/*", "/v1/a/b", true),
            ("/v1/*", "/v1/", true),
            ("/v1/*", "/v1", false),
            ("/v1/*", "/V1/a", false),
            ("/v1/*", "/v1%2fa", false),
            ("/v1/*", "/v1/@scope%2fname", true),
            ("/a", "/a", true),
            ("/a", "/ab", false),
            ("/a*a", "/a", false),
            ("/*/issues/*", "/me/it/issues/3", true),
            ("/*20", "/a%20", false),
            ("/repos/*.json", "/repos/secret;.json", false),
            ("/repos/*.json", "/repos/secret%3B.json", false),
            ("/repos/*.json", "/repos/a;v=1/b.json", true),
            ("/a;v=*", "/a;v=1", true),
            ("/a%2Ab", "/axb", false),
        ] {
            assert_eq!(matches(pattern, path), expected, "{pattern} {path}");
        }
    }

    #[test]
    fn every_known_disguise_is_refused() {
        let disguises = r"/v1/../a /v1/.. /v1/./a /v1/%2e%2E/a /v1/.%2e/a /v1/..%2fa /v1/%252e%252e/a /v1/..;x/a
            /v1/..%20/a /v1/..\a /v1/..%5ca /v1/%c0%ae%c0%ae/a /v1/%u002e%u002e/a /v1/a%00 /v1/a%3f /v1/%25252525 *";
        for path in disguises.split_whitespace() {
            assert!(!is_plain(path), "{path}");
        }
        for path in
            "/ /v1/a..b /v1/.well-known/a /v1/a%20b /v1/%C3%BC /v1/100%25 /v1/a;b".split(' ')
        {
            assert!(is_plain(path), "{path}");
        }
    }

    proptest! {
        #[test]
        fn no_path_that_passes_climbs_out(
            pieces in prop::collection::vec(prop::sample::select(vec!["/", ".", "a", "%2e", "%2f", "%25", "2e", "2F"]), 0..10),
        ) {
            let mut path = format!("/v1/{}", pieces.concat());
            if is_plain(&path) && matches("/v1/*", &path) {
                for _ in 0..10 {
                    prop_assert!(path.split('/').all(|segment| segment != ".."));
                    path = percent_decode_str(&path).decode_utf8_lossy().into_owned();
                }
            }
        }
    }
}
