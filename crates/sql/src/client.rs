//! Reads the comments that dbt and BI tools add to their queries.
//!
//! Anyone can forge such a comment, so a value is taken only under a listed key and in a set shape.

use athena_agent_model::{Client, ClientName, Dbt};
use serde_json::Value;

use crate::lexer::Kind;
use crate::statement::{Source, Statement};

const MAX_VALUE_LENGTH: usize = 256;
/// A longer number could be a phone's or a card's.
const MAX_ID_DIGITS: usize = 9;
const MODE_TOKEN_LENGTH: usize = 12;

/// The program that sent the query, if a comment tells. It never names a person.
pub fn client_of(statement: &Statement<'_>) -> Option<Client> {
    find_comment(statement).map(|comment| comment.client)
}

/// The user whom that same comment names: an email address, or the client's own id for them.
pub fn comment_user(sql: &str) -> Option<String> {
    find_comment(&Statement::new(&Source::new(sql)))?.user
}

struct ClientComment {
    client: Client,
    user: Option<String>,
}

impl ClientComment {
    fn new(name: ClientName, dashboard: Option<&str>, user: Option<&str>) -> Self {
        Self {
            client: Client {
                name,
                dashboard: dashboard.map(str::to_owned),
                dbt: None,
            },
            user: user.map(str::to_owned),
        }
    }
}

fn find_comment(statement: &Statement<'_>) -> Option<ClientComment> {
    let comments = (statement.tokens.iter()).filter(|token| token.kind == Kind::Comment);
    let comments: Vec<_> = comments
        .map(|token| statement.source.original(token))
        .collect();
    // Clients add theirs at either end. One in between was more likely pasted with the SQL.
    let (first, rest) = comments.split_first()?;
    let last = rest.last();
    let mut found =
        ([first].into_iter().chain(last).chain(rest)).filter_map(|comment| read_comment(comment));
    let first = found.next()?;
    if first.client.name == ClientName::QuickSight && first.client.dashboard.is_none() {
        // QuickSight's JSON may be a comment of its own.
        let is_detailed = |other: &ClientComment| {
            other.client.name == ClientName::QuickSight && other.client.dashboard.is_some()
        };
        return found.find(is_detailed).or(Some(first));
    }
    Some(first)
}

fn read_comment(comment: &str) -> Option<ClientComment> {
    use ClientName::{Hex, Looker, Metabase, Mode, QuickSight, Tableau};
    let text = comment.trim_matches(|c: char| "-/*".contains(c) || c.is_whitespace());
    let json = json_in(text).unwrap_or_default();
    let field = |key: &str| json[key].as_str();
    let email = |key| field(key).filter(|value| is_email(value));
    let uuid = |key| field(key).filter(|value| is_uuid(value));
    if field("app") == Some("dbt") {
        let mut comment = ClientComment::new(ClientName::Dbt, None, None);
        comment.client.dbt = Some(dbt_node(field("node_id"), field("dbt_version")));
        Some(comment)
    } else if text.starts_with("Looker Query Context") {
        let user = json["user_id"].as_u64().map(|id| id.to_string());
        let user = user
            .as_deref()
            .or(field("user_id"))
            .filter(|id| is_number(id));
        Some(ClientComment::new(Looker, None, user))
    } else if text == "Metabase" || text.starts_with("Metabase::") {
        let mut words = text
            .split_whitespace()
            .skip_while(|word| *word != "userID:");
        Some(ClientComment::new(
            Metabase,
            None,
            words.nth(1).filter(|id| is_number(id)),
        ))
    } else if is_quicksight(text) || field("partner") == Some("QuickSight") {
        Some(ClientComment::new(QuickSight, uuid("entityId"), None))
    } else if text.starts_with("Hex query metadata:") {
        Some(ClientComment::new(
            Hex,
            uuid("project_id"),
            email("user_email"),
        ))
    } else if let Some(origins) = json.get("tableau-query-origins") {
        let luid = |key: &str| origins[key].as_str().filter(|value| is_uuid(value));
        let dashboard = luid("dashboard-luid").or(luid("workbook-luid"));
        Some(ClientComment::new(Tableau, dashboard, luid("user-luid")))
    } else if let Some(path) = field("url").and_then(mode_path) {
        Some(ClientComment::new(Mode, mode_report(path), email("email")))
    } else {
        read_redash(text)
    }
}

fn json_in(text: &str) -> Option<Value> {
    serde_json::from_str(text.get(text.find('{')?..=text.rfind('}')?)?).ok()
}

/// Leaves out a test's id, which dbt builds from the test's arguments, values included. It also
/// leaves out a source's, which names a schema and a table that may be out of scope.
fn dbt_node(node_id: Option<&str>, version: Option<&str>) -> Dbt {
    let resource_type = node_id.and_then(|id| id.split('.').next());
    let has_safe_id = matches!(
        resource_type,
        Some("model" | "seed" | "snapshot" | "operation")
    );
    let is_known_type =
        has_safe_id || matches!(resource_type, Some("test" | "unit_test" | "source"));
    Dbt {
        node_id: node_id
            .filter(|id| has_safe_id && is_plain(id))
            .map(str::to_owned),
        resource_type: resource_type.filter(|_| is_known_type).map(str::to_owned),
        version: version.filter(|text| is_version(text)).map(str::to_owned),
    }
}

/// `QuickSight UUID`, and perhaps more.
fn is_quicksight(text: &str) -> bool {
    let mut words = text.split_whitespace();
    words.next() == Some("QuickSight") && words.next().is_some_and(is_uuid)
}

fn mode_path(url: &str) -> Option<&str> {
    url.strip_prefix("https://modeanalytics.com/")
        .or(url.strip_prefix("https://app.mode.com/"))
}

/// The token in `ORGANISATION/reports/TOKEN/…`.
fn mode_report(path: &str) -> Option<&str> {
    let token = path
        .split('/')
        .skip_while(|part| *part != "reports")
        .nth(1)?;
    (token.len() == MODE_TOKEN_LENGTH && is_hex(token)).then_some(token)
}

/// Redash writes pairs of `Key: value` in any order, and does not name itself.
fn read_redash(text: &str) -> Option<ClientComment> {
    let value = |wanted: &str| {
        let mut pairs = text.split(',').filter_map(|pair| pair.split_once(':'));
        pairs
            .find(|(key, _)| key.trim() == wanted)
            .map(|(_, value)| value.trim())
    };
    let query_id = value("query_id").or(value("Query ID"));
    let marks = [
        query_id,
        value("Username"),
        value("Queue"),
        value("Query Hash"),
        value("Scheduled"),
    ];
    if marks.iter().flatten().count() < 2 {
        return None;
    }
    let user = value("Username").filter(|name| is_email(name));
    Some(ClientComment::new(
        ClientName::Redash,
        query_id.filter(|id| is_number(id)),
        user,
    ))
}

fn is_number(text: &str) -> bool {
    (1..=MAX_ID_DIGITS).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.split('-').all(is_hex)
}

fn is_email(text: &str) -> bool {
    text.len() <= MAX_VALUE_LENGTH
        && text.split_once('@').is_some_and(|(name, domain)| {
            is_plain(&name.replace(['+', '\''], "")) && is_plain(domain)
        })
}

/// Such as `1.9.1` or `1.10.0b2`.
fn is_version(text: &str) -> bool {
    let mut parts = text.splitn(3, '.');
    let mut is_next_a_number = || parts.next().is_some_and(|part| part.parse::<u8>().is_ok());
    let is_patch = |part: &str| part.len() <= 6 && part.starts_with(|c: char| c.is_ascii_digit());
    is_plain(text) && is_next_a_number() && is_next_a_number() && parts.next().is_none_or(is_patch)
}

fn is_plain(text: &str) -> bool {
    (1..=MAX_VALUE_LENGTH).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}
