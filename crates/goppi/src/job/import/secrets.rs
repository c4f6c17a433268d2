//! Which parts of a server's entry may be secrets.
//!
//! A secret in the job file gets committed, while a needless variable costs one line of `.env`. So a value is copied
//! only if it is plainly harmless. Arguments are the exception: they are copied unless something speaks against it.

use std::path::Path;

use crate::mcp::names_a_secret;

/// Gives the slices of a text that must not be copied.
pub(super) type Rule<'r> = dyn for<'t> Fn(&'t str) -> Vec<&'t str> + 'r;

/// Stands where the text refers to a variable.
pub(super) const REFERENCE: char = '\0';

/// The last words of names whose values are settings.
#[rustfmt::skip]
const SETTINGS: [&str; 24] = [
    "accept", "agent", "color", "dir", "encoding", "env", "file", "format", "host", "lang", "language", "level",
    "locale", "mode", "model", "path", "port", "region", "timezone", "toolsets", "transport", "type", "tz", "version",
];
const TOKEN_PREFIXES: [&str; 12] =
    ["AIza", "AKIA", "eyJ", "ghp_", "gho_", "github_pat_", "glpat-", "hf_", "ntn_", "sk-", "sk_", "xox"];
/// Often short for password, key or token.
const SHORT_FLAGS: [&str; 4] = ["-p", "-P", "-k", "-t"];

/// In a variable, a query parameter or a `NAME=value` argument.
pub(super) fn in_setting<'t>(name: &str, value: &'t str) -> Vec<&'t str> {
    let name = name.to_ascii_lowercase();
    let is_setting =
        name.rsplit(['_', '-', '.']).next().is_some_and(|word| SETTINGS.contains(&word) || word.ends_with("path"));
    let is_switch = ["true", "false", "yes", "no", "on", "off"].iter().any(|word| value.eq_ignore_ascii_case(word));
    if is_switch {
        Vec::new()
    } else if names_a_secret(&name) || ["pwd", "pin", "passcode", "otp"].iter().any(|end| name.ends_with(end)) {
        vec![value]
    } else if is_url(value) {
        in_url(value)
    } else if is_small_number(value) || is_path(value) || (is_setting && !is_suspect(value)) {
        Vec::new()
    } else {
        vec![value]
    }
}

pub(super) fn in_header<'t>(name: &str, value: &'t str) -> Vec<&'t str> {
    let is_scheme = |word: &str| ["bearer", "basic", "token"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
    match value.trim_start().split_once(' ') {
        Some((scheme, credentials)) if is_scheme(scheme) => vec![credentials],
        _ => in_setting(name, value.trim_start()),
    }
}

pub(super) fn in_url(url: &str) -> Vec<&str> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    // People write passwords with `/`, `?` and `#` unescaped, so a `:` before the last `@` is reason enough.
    let is_user = |user: &str| !user.contains(['/', '?']) || user.split('/').next().is_some_and(has_password);
    let (user, rest) = rest.rsplit_once('@').filter(|(user, _)| is_user(user)).unwrap_or(("", rest));
    let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
    let (rest, query) = rest.split_once(['?', ';']).unwrap_or((rest, ""));
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));

    let mut found = vec![user, fragment];
    found.extend(host.split(['.', ':']).filter(|label| looks_random(label)));
    let mut before = "";
    for segment in path.split('/') {
        if !is_plain_word(segment) || (names_a_secret(before) && !["mcp", "sse"].contains(&segment)) {
            found.push(segment);
        }
        before = segment;
    }
    for pair in query.split(['&', ';']) {
        found.extend(
            pair.split_once('=')
                .filter(|(name, _)| !looks_random(name))
                .map_or_else(|| vec![pair], |(name, value)| in_setting(name, value)),
        );
    }
    found.retain(|part| !part.is_empty());
    found
}

pub(super) fn in_command(command: &str) -> Vec<&str> {
    if command.contains(' ') { in_argument("", command) } else { Vec::new() }
}

/// In an argument that follows the argument `before`.
pub(super) fn in_argument<'t>(before: &str, arg: &'t str) -> Vec<&'t str> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let flag = if before.starts_with('-') && !before.contains('=') { before } else { "" };
    let is_flag = arg.starts_with("--") || (arg.starts_with('-') && arg.len() == 2);
    let is_ordinary = is_small_number(arg) || arg.starts_with('@') || is_path(arg);
    let header = arg.split_once(':').filter(|(name, _)| is_name(name) && !is_url(arg));
    if !is_flag && (names_a_secret(flag) || (SHORT_FLAGS.contains(&flag) && !is_ordinary)) {
        in_header("secret", arg)
    } else if let Some((name, value)) =
        header.filter(|(name, _)| flag == "-H" || flag.contains("header") || names_a_secret(name))
    {
        in_header(name, value)
    } else if is_url(arg) {
        in_url(arg)
    } else if arg.contains(['{', '"']) || (["-u", "--user"].contains(&flag) && has_password(arg)) {
        vec![arg]
    } else if arg.contains(char::is_whitespace) && !Path::new(arg).exists() {
        // A shell's script, in which a variable's value would be code and a quoted secret has several words.
        let words: Vec<_> = [""].into_iter().chain(arg.split_whitespace()).collect();
        let is_tainted = words.windows(2).any(|pair| !in_argument(pair[0], pair[1]).is_empty());
        if is_tainted || arg.starts_with("Bearer ") { vec![arg] } else { Vec::new() }
    } else if let Some((name, value)) = arg.split_once('=').filter(|(name, _)| is_name(name) && !looks_random(name)) {
        match name {
            _ if name.starts_with('-') => in_argument(name, value),
            // A pinned Python package.
            _ if value.starts_with('=') => Vec::new(),
            _ => in_setting(name, value),
        }
    } else if let Some(glued) = arg.strip_prefix("-p").filter(|_| !is_flag) {
        vec![glued]
    } else if is_path(arg) || is_flag {
        Vec::new()
    } else if looks_random(arg) || arg.split_once('@').is_some_and(|(user, _)| has_password(user)) {
        vec![arg]
    } else {
        Vec::new()
    }
}

fn is_url(text: &str) -> bool {
    let is_scheme = |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+:".contains(c));
    text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// `name:something`, where the something is no port.
fn has_password(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, after)| !is_small_number(after))
}

/// Such as a port, a switch, a time in milliseconds or a version.
fn is_small_number(text: &str) -> bool {
    text.split(['.', ':']).all(|part| part.len() <= 5 && part.chars().all(|c| c.is_ascii_digit()))
}

/// A key in Base64 can begin with `/` too, but has longer runs than most paths.
fn is_path(text: &str) -> bool {
    let starts = ["/", "./", "../", "~/", ".\\", "\0/", "\0\\"].iter().any(|start| text.starts_with(start));
    let has_drive = matches!(text.as_bytes(), [_, b':', b'\\' | b'/', ..]);
    let is_like_one = runs(text).all(|run| run.len() < 16) && !text.contains(['=', '+', '?']);
    (starts || has_drive) && (is_like_one || Path::new(text).exists())
}

/// A part of an address such as `mcp`, `v1` or `order-tools`.
fn is_plain_word(segment: &str) -> bool {
    let is_word = |word: &str| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() <= 14 && word.len() - letters.len() <= 1 && letters.chars().all(|c| c.is_ascii_lowercase())
    };
    segment.split(['-', '_', '.', '@', REFERENCE]).all(is_word) && !is_suspect(segment)
}

fn is_suspect(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    looks_random(text) || text.contains(['=', '@']) || ["secret", "passw"].iter().any(|word| lower.contains(word))
}

fn looks_random(text: &str) -> bool {
    let digits = |run: &str| run.bytes().filter(u8::is_ascii_digit).count();
    TOKEN_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
        || runs(text).any(|run| run.len() >= 24 || (run.len() >= 8 && digits(run) >= 2))
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ordinary_command_lines_are_copied() {
        for line in [
            "npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /home/kim/문서 C:\\Users\\kim ./data",
            "uvx -p 3.12 mcp-server-git==0.6.2 --repository . --log-level=debug",
            "docker run -i --rm -p 8080:80 -e GITHUB_TOKEN -e NODE_ENV=production ghcr.io/github/github-mcp-server",
            "npx mcp-remote https://mcp.example/v1/sse --transport sse-only --token-file ./token --no-auth --port 3000",
            "node server.js 127.0.0.1:41234 postgresql://localhost:5432/shop",
        ] {
            let words: Vec<_> = line.split(' ').collect();
            let found: Vec<_> = words.windows(2).flat_map(|pair| in_argument(pair[0], pair[1])).collect();
            assert_eq!(found, [""; 0], "{line}");
        }
    }

    #[test]
    fn a_secret_that_looks_like_a_word_is_found_by_its_place() {
        for (before, arg) in [
            ("--api-key", "tiger"),
            ("", "--password=tiger"),
            ("-e", "SHOP=tiger"),
            ("", "--env=SHOP=tiger"),
            ("-p", "tiger"),
            ("", "-ptiger"),
            ("-u", "kim:tiger"),
            ("--header", "X-Shop: tiger"),
            ("", "Authorization:Bearer tiger"),
            ("--config", r#"{"key":"tiger"}"#),
            ("-c", "serve --token tiger"),
            ("", "postgres://kim:ti/ger?tiger@db/shop"),
            ("", "jdbc:sqlserver://db;user=kim;password=tiger"),
            ("", "Server=db;Password=tiger"),
            ("", "kim:tiger@tcp(db)/shop"),
            ("", "https://tiger@shop.example/"),
            ("", "https://shop.example/token/tiger/mcp?a=tiger&tiger#tiger"),
        ] {
            let left = in_argument(before, arg).iter().map(|secret| secret.matches("tiger").count()).sum::<usize>();
            assert_eq!(left, arg.matches("tiger").count(), "{before} {arg}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_random_key_is_found_wherever_it_stands(key in "[a-f0-9]{32}|[A-Za-z0-9]{24,40}") {
            for form in ["KEY", "--to=KEY", "A_MODE=KEY", "https://KEY.example", "http://a/s/KEY/mcp", "x://a?KEY=1"] {
                let arg = form.replace("KEY", &key);
                prop_assert!(in_argument("", &arg).iter().any(|secret| secret.contains(&key)), "{arg}");
            }
        }
    }
}
