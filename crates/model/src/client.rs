//! The program that sent a query, as the comment that it added to the SQL tells.

use serde::{Deserialize, Serialize};

/// The program that sent a query. It holds only ids, and never names a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    /// Which program it is.
    pub name: ClientName,
    /// The id of the dashboard, report or saved query.
    pub dashboard: Option<String>,
    /// What dbt was running, if the client is dbt.
    pub dbt: Option<Dbt>,
}

/// The programs whose comments are recognised.
///
/// The store keeps a variant by its position, so new ones go last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientName {
    /// dbt.
    Dbt,
    /// Looker.
    Looker,
    /// Metabase.
    Metabase,
    /// Redash.
    Redash,
    /// Amazon QuickSight.
    QuickSight,
    /// Tableau.
    Tableau,
    /// Mode.
    Mode,
    /// Hex.
    Hex,
}

impl ClientName {
    /// The name in lower case, as it is shown and sent.
    pub fn label(self) -> &'static str {
        match self {
            Self::Dbt => "dbt",
            Self::Looker => "looker",
            Self::Metabase => "metabase",
            Self::Redash => "redash",
            Self::QuickSight => "quicksight",
            Self::Tableau => "tableau",
            Self::Mode => "mode",
            Self::Hex => "hex",
        }
    }
}

/// The node that dbt was running.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dbt {
    /// Such as `model.shop.orders`. Tests and sources have none, as their ids can hold private text.
    pub node_id: Option<String>,
    /// Such as `model` or `test`.
    pub resource_type: Option<String>,
    /// The version of dbt.
    pub version: Option<String>,
}
