//! Expands the environment variables that a value in the config file refers to.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

/// `$${`, `${NAME}`, `${NAME:-default}`, or a `${` that is none of these.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\$\$\{|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{"));
/// A secret may hold a `$`, so a name without braces is a variable only when it is the whole value.
static BARE_REFERENCE: LazyLock<Regex> = LazyLock::new(|| regex(r"^\$([A-Za-z_]\w*)$"));

pub(super) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

/// `text` with each reference replaced. A variable's own value is never expanded again.
pub(super) fn expand(
    text: &str,
    variables: &BTreeMap<String, String>,
    is_secret: bool,
) -> Result<String, String> {
    if let Some(bare) = BARE_REFERENCE.captures(text.trim()) {
        let name = &bare[1];
        return match variables.get(name) {
            Some(value) => Ok(value.clone()),
            // What looks like a variable's name may be the secret itself.
            None if is_secret => Err("it names a variable that is not set: set it. \
                If the secret itself starts with `$`, put it in a variable and write `${VAR}`"
                .to_owned()),
            None => Err(not_set(name)),
        };
    }
    let mut expanded = String::new();
    let mut copied = 0;
    for reference in REFERENCE.captures_iter(text) {
        let Some(whole) = reference.get(0) else {
            continue;
        };
        expanded.push_str(&text[copied..whole.start()]);
        expanded.push_str(value_of(&reference, variables)?);
        copied = whole.end();
    }
    Ok(expanded + &text[copied..])
}

fn value_of<'a>(
    reference: &Captures<'a>,
    variables: &'a BTreeMap<String, String>,
) -> Result<&'a str, String> {
    if &reference[0] == "$${" {
        return Ok("${");
    }
    let name = reference
        .get(1)
        .ok_or("write a variable as `${VAR}` or `${VAR:-default}`, and a literal `${` as `$${`")?;
    let value = variables.get(name.as_str()).map(String::as_str);
    match reference.get(2) {
        Some(default) => Ok(value
            .filter(|value| !value.is_empty())
            .unwrap_or(default.as_str())),
        None => value.ok_or_else(|| not_set(name.as_str())),
    }
}

fn not_set(name: &str) -> String {
    format!("the variable `{name}` is not set: set it, or write `${{{name}:-default}}`")
}
