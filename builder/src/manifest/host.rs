//! How a manifest names hosts, and what may be asked of them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use url::Host;

use crate::wildcard;

const HTTPS: u16 = 443;
const HTTP: u16 = 80;

/// A host's name, or `*.` and a domain: in lower case and without a final dot.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hosts(String);

impl Hosts {
    /// Whether every host of `other` is one of these.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        wildcard::matches(self.0.as_bytes(), other.0.as_bytes())
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.includes(other) || other.includes(self)
    }
}

impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (star, name) = text.strip_prefix("*.").map_or(("", text), |domain| ("*.", domain));
        let name = name.strip_suffix('.').unwrap_or(name);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let problem = match Host::parse(name) {
            _ if text == "*" => "for the whole network, set `open = true`".into(),
            Ok(Host::Domain(ascii)) if !name.is_ascii() => format!("write it as \"{star}{ascii}\""),
            Ok(Host::Domain(name)) if name.rsplit('.').next() == Some("localhost") => {
                "for a port of the host's loopback, use `connect`".into()
            }
            Ok(Host::Domain(lower)) if name.len() <= 253 && name.split('.').all(is_label) => {
                return Ok(Self(format!("{star}{lower}")));
            }
            Ok(Host::Ipv4(_) | Host::Ipv6(_)) => {
                format!("give the address a name, as in hosts = {{ \"db.internal\" = \"{name}\" }}")
            }
            _ => "write \"api.example.com\", or \"*.example.com\" for all below a domain".into(),
        };
        Err(format!("`{text}` is no host name: {problem}"))
    }
}

impl AsRef<str> for Hosts {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An item of `network.allow`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Allow {
    /// Where it leads.
    pub hosts: Hosts,
    /// Their port.
    pub port: u16,
    /// If set, nothing else may be sent there.
    pub requests: Option<Requests>,
}

/// The HTTP requests that a rule with a URL names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Requests {
    /// Whether the scheme is `https`.
    pub is_tls: bool,
    /// `None` for any.
    pub method: Option<String>,
    /// With `*` for any run of characters.
    pub path: String,
}

impl Allow {
    /// Whether this lets through all that `other` does.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let covers = |wide: &Requests, narrow: &Requests| {
            wide.is_tls == narrow.is_tls
                && (wide.method.is_none() || wide.method == narrow.method)
                && wildcard::matches(wide.path.as_bytes(), narrow.path.as_bytes())
        };
        self.port == other.port
            && self.hosts.includes(&other.hosts)
            && (self.requests.as_ref())
                .is_none_or(|wide| other.requests.as_ref().is_some_and(|it| covers(wide, it)))
    }
}

fn endpoint(text: &str, usual_port: u16) -> Result<(Hosts, u16), String> {
    match text.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
        None => Ok((text.parse()?, usual_port)),
        Some((hosts, port)) => {
            let hosts = hosts.parse()?;
            match port.parse() {
                Ok(number @ 1..) if !port.starts_with('+') => Ok((hosts, number)),
                _ => Err(format!("`{port}` is no port: write one number from 1 to 65535")),
            }
        }
    }
}

impl FromStr for Allow {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (method, url) = text.split_once(' ').map_or((None, text), |(it, url)| (Some(it), url));
        let (is_tls, rest) = match url.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            None if method.is_none() && !url.contains('/') => {
                return endpoint(url, HTTPS).map(|(hosts, port)| Self {
                    hosts,
                    port,
                    requests: None,
                });
            }
            _ => {
                return Err(format!(
                    "`{text}` is no rule: write \"example.com\", \"example.com:22\" or \"GET https://example.com/v1/*\""
                ));
            }
        };
        if let Some(odd) =
            method.filter(|it| it.is_empty() || !it.bytes().all(|c| c.is_ascii_uppercase()))
        {
            return Err(format!("`{odd}` is no method: write one in capitals, or none for any"));
        }
        let (authority, path) = rest.find('/').map_or((rest, "/*"), |at| rest.split_at(at));
        let is_path = path.chars().all(|c| c.is_ascii_graphic() && !"?#\\".contains(c))
            && !path.split('/').any(|segment| matches!(segment, "." | ".."));
        if !is_path {
            return Err(format!(
                "no request has the path `{path}`: percent-encode it, and leave out `..` and the query"
            ));
        }
        let (hosts, port) = endpoint(authority, if is_tls { HTTPS } else { HTTP })?;
        let requests = Requests { is_tls, method: method.map(Into::into), path: path.into() };
        // No TLS is ended for a rule that rules nothing out.
        Ok(Self { hosts, port, requests: (method.is_some() || path != "/*").then_some(requests) })
    }
}

impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { hosts, port, requests } = self;
        let at = |usual| if *port == usual { hosts.to_string() } else { format!("{hosts}:{port}") };
        let Some(Requests { is_tls, method, path }) = requests else {
            return f.write_str(&at(HTTPS));
        };
        if let Some(method) = method {
            write!(f, "{method} ")?;
        }
        let (scheme, usual) = if *is_tls { ("https", HTTPS) } else { ("http", HTTP) };
        write!(f, "{scheme}://{}{path}", at(usual))
    }
}

/// A value of `network.hosts`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The name is at this address.
    Address(IpAddr),
    /// The name may resolve into this range, and nowhere else.
    Range(IpNet),
}

impl FromStr for Reach {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = || text.parse::<IpNet>().ok().map(|range| Self::Range(range.trunc()));
        text.parse().ok().map(Self::Address).or_else(range).ok_or_else(|| {
            format!("`{text}` is no address or range: write \"10.0.1.58\" or \"10.2.0.0/16\", with no port")
        })
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Range(range) => range.fmt(f),
        }
    }
}

serde_as_text!(Hosts, Allow, Reach);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_has_one_spelling() {
        for (written, spelled) in [
            ("API.Example.com.:443", "api.example.com"),
            ("*.example.org:22", "*.example.org:22"),
            ("https://example.com", "example.com"),
            ("http://example.com/*", "example.com:80"),
            ("GET https://example.com:443", "GET https://example.com/*"),
            ("http://example.com:8080/v1/*", "http://example.com:8080/v1/*"),
        ] {
            let rule: Allow = written.parse().unwrap();
            assert_eq!((rule.to_string(), Ok(rule)), (spelled.into(), spelled.parse()));
        }
    }

    #[test]
    fn what_is_no_rule_is_told_what_to_be() {
        for (written, advice) in [
            ("*", "open = true"),
            ("10.0.0.1:80", "hosts ="),
            ("0x7f.1", "hosts ="),
            ("[::1]", "hosts ="),
            ("localhost:5432", "`connect`"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("a*.example.com", "*.example.com"),
            ("ex%61mple.com", "api.example.com"),
            ("https://me@example.com", "api.example.com"),
            ("", "api.example.com"),
            ("example.com:0", "no port"),
            ("example.com/v1", "GET https://"),
            ("GET example.com", "GET https://"),
            ("get https://example.com", "capitals"),
            ("https://example.com/a?b=c", "query"),
        ] {
            let error = written.parse::<Allow>().unwrap_err();
            assert!(error.contains(advice), "{written}: {error}");
        }
    }
}
