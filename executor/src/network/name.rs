//! Host names, in the one spelling in which they are compared.

use std::fmt;

/// A name in lower case, without a final dot, that no resolver could take for an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct HostName(String);

impl HostName {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // `inet_aton` reads `2130706433` and `0x7f.1` as addresses.
        let last = name.rsplit('.').next()?;
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        (name.len() <= 253 && name.split('.').all(is_label) && !is_number).then_some(Self(name))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `text` is a spelling of this name.
    pub(super) fn is(&self, text: &str) -> bool {
        Self::parse(text).as_ref() == Some(self)
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One host, or with `*.` first, all the hosts below a domain and not the domain itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    name: HostName,
    is_domain: bool,
}

impl HostPattern {
    /// `None` if `text` is no such pattern.
    pub fn parse(text: &str) -> Option<Self> {
        let domain = text.strip_prefix("*.");
        Some(Self { name: HostName::parse(domain.unwrap_or(text))?, is_domain: domain.is_some() })
    }

    pub(super) fn matches(&self, host: &HostName) -> bool {
        match host.0.strip_suffix(&self.name.0) {
            Some(labels) if self.is_domain => labels.ends_with('.'),
            rest => rest == Some(""),
        }
    }

    /// Of two patterns that match one host, the narrower has the greater.
    pub(super) fn precision(&self) -> usize {
        self.name.0.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches(pattern: &str, host: &str) -> bool {
        HostName::parse(host)
            .is_some_and(|host| HostPattern::parse(pattern).unwrap().matches(&host))
    }

    #[test]
    fn a_pattern_matches_whole_labels() {
        for (pattern, host, expected) in [
            ("example.com", "example.com", true),
            ("example.com", "EXAMPLE.com.", true),
            ("Example.COM.", "example.com", true),
            ("example.com", "example.com..", false),
            ("example.com", "api.example.com", false),
            ("example.com", "badexample.com", false),
            ("example.com", "example.com.example.org", false),
            ("example.com", "example.com@example.org", false),
            ("example.com", "[example.com]", false),
            ("example.com", "ex\u{430}mple.com", false),
            ("xn--bcher-kva.example", "XN--BCHER-KVA.example", true),
            ("*.example.org", "a.example.org", true),
            ("*.example.org", "a.b.example.org", true),
            ("*.example.org", "example.org", false),
            ("*.example.org", ".example.org", false),
            ("*.example.org", "aexample.org", false),
            ("*.example.org", "example.com\0.example.org", false),
            ("*.example.org", "example.com/.example.org", false),
            ("*.example.org", "*.example.org", false),
        ] {
            assert_eq!(matches(pattern, host), expected, "{pattern} {host:?}");
        }
    }

    #[test]
    fn no_spelling_of_an_address_is_a_name() {
        for text in
            "127.0.0.1 127.1 2130706433 0x7f000001 0X7F.1 0177.0.0.1 1.0x ::1 [::1] .".split(' ')
        {
            assert_eq!(HostName::parse(text), None, "{text}");
        }
        assert!(HostName::parse("1.2.3.example").is_some());
    }

    proptest! {
        #[test]
        fn a_domain_matches_what_ends_in_its_labels(
            domain in "[ab]{1,2}(\\.[ab]{1,2}){0,2}",
            host in "[abAB]{1,2}(\\.[abAB]{1,2}){0,3}\\.?",
        ) {
            let lower = host.to_lowercase();
            let labels: Vec<_> = lower.split_terminator('.').collect();
            let wanted: Vec<_> = domain.split('.').collect();
            prop_assert_eq!(matches(&domain, &host), labels == wanted);
            let is_below = labels.len() > wanted.len() && labels.ends_with(&wanted);
            prop_assert_eq!(matches(&format!("*.{domain}"), &host), is_below);
        }

        #[test]
        fn a_name_is_plain_and_has_one_spelling(text in "[a-zA-Z0-9._:@/\\[ü\\x00-]{0,8}") {
            if let Some(name) = HostName::parse(&text) {
                prop_assert!(name.0.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_')));
                prop_assert!(name.is(&name.0) && name.0.parse::<std::net::IpAddr>().is_err());
            }
        }
    }
}
