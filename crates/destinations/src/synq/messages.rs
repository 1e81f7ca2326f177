//! What the agent says on the task stream, apart from replies.

use athena_agent_model::Time;

/// How the agent introduces itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hello {
    /// The name that its operator gave it.
    pub name: String,
    /// The version of the build.
    pub version: String,
    /// When it was built.
    pub build_time: String,
    /// What it can run tasks on.
    pub connections: Vec<AvailableConnection>,
}

/// A connection that tasks can name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AvailableConnection {
    /// Its id at the backend.
    pub id: String,
    /// Its name for people.
    pub name: String,
    /// Whether it is switched off.
    pub disabled: bool,
    /// `ACCOUNT_ID.REGION`.
    pub instance: String,
    /// Its data catalogs.
    pub catalogs: Vec<String>,
}

/// A warning or error to show at the backend.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogLine {
    /// When it happened.
    pub time: Time,
    /// Whether it is worse than a warning.
    pub is_error: bool,
    /// The text.
    pub message: String,
}
