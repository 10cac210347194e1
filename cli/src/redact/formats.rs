//! The shapes of common keys.

/// Only the short prefixes need a word boundary, which a colour code or a `\n` in JSON would spoil.
const TOKENS: [&str; 15] = [
    // AWS
    r"(?:AKIA|ASIA|ABIA|ACCA)[0-9A-Z]{16}",
    // GitHub
    r"gh[pousr]_[0-9A-Za-z]{36,}",
    r"github_pat_\w{22,}",
    // GitLab
    r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}(?:\.[\w-]+)*",
    // Slack
    r"x(?:ox[abeprs]|app)-[0-9A-Za-z-]{10,}",
    r"hooks\.slack\.com/services/[0-9A-Za-z/]{20,}",
    // Google
    r"AIza[\w-]{35}",
    r"ya29\.[\w.-]{20,}",
    r"GOCSPX-[\w-]{28}",
    // Stripe
    r"[sr]k_(?:live|test)_[0-9A-Za-z]{16,}",
    r"whsec_[0-9A-Za-z]{24,}",
    // OpenAI and Anthropic
    r"(?:\bsk-|sk-(?:ant|proj)-)[\w-]{20,}",
    // npm and PyPI
    r"npm_[0-9A-Za-z]{36,}",
    r"pypi-AgE[\w-]{50,}",
    // JWT
    r"eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]*",
];

const LABEL: &str = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----";
/// A block up to its end, also where it is quoted, numbered or part of a diff.
const WHOLE: &str = r#"[\w\s+/=\\:,."'#>|-]*?-----END "#;
/// The lines of a block that `head` has cut short.
const UNENDED: &str = r"(?:(?:\s|\\[rn])+[0-9A-Za-z+/=]{16,})+";

pub(super) fn patterns() -> [String; 2] {
    [
        format!("(?-u){}", TOKENS.join("|")),
        format!("(?-u)-----BEGIN {LABEL}(?:{WHOLE}{LABEL}|{UNENDED})"),
    ]
}
