//! Finds the scope's rules that match nothing. A mistyped `exclude` hides nothing, and gives no error.

use athena_agent_model::{Rule, Scope};
use athena_agent_scraper::{Database, Error, ErrorKind, Scraper, Settings};
use futures::TryStreamExt;

use super::Checker;
use super::verdicts::PROBE_TIMEOUT;

impl Checker<'_> {
    /// A rule that cannot be judged, for want of time or a permission, gets no warning.
    pub(super) async fn idle_scope_rules(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.scraper().settings().scope.is_everything() {
            _ = tokio::time::timeout(PROBE_TIMEOUT, Box::pin(self.judge_rules(&mut warnings)))
                .await;
        }
        warnings
    }

    async fn judge_rules(&self, warnings: &mut Vec<String>) -> Result<(), Error> {
        let settings = self.scraper().settings();
        let scope = &settings.scope;
        // Only names are read through it, and none is kept or shown.
        let unscoped = Settings {
            scope: Scope::default(),
            ..settings.clone()
        };
        let unscoped = Scraper::new(unscoped, self.scraper().shared().clone()).await;
        let mut databases = Vec::new();
        let mut knows_all = true;
        for catalog in self.scraper().catalogs().await?.found {
            // Such a scope needs no permission to list databases, so the agent may have none.
            if let Some(named) = scope.exact_databases(&catalog.name) {
                knows_all = false;
                for name in named {
                    match unscoped.find_database(&catalog, name.database()).await {
                        Err(error) if error.kind() == ErrorKind::NotFound => {}
                        found => databases.push(found?),
                    }
                }
            } else {
                databases.extend(unscoped.databases(&catalog).await?);
            }
        }
        for (key, rules) in [("include", &scope.include), ("exclude", &scope.exclude)] {
            for rule in rules {
                let reached: Vec<_> = databases
                    .iter()
                    .filter(|database| rule.reaches(&database.name))
                    .collect();
                let is_out_of_sight = reached.is_empty() && key == "exclude" && !knows_all;
                if !is_out_of_sight && !matches_any(&unscoped, scope, rule, &reached).await {
                    let Rule {
                        database,
                        schema,
                        table,
                    } = rule;
                    warnings.push(format!(
                        "the `{key}` rule for {}.{}.{} matches nothing: check its spelling",
                        database.as_str(),
                        schema.as_str(),
                        table.as_str()
                    ));
                }
            }
        }
        Ok(())
    }
}

/// A database that is out of scope or unreadable is not looked into, and counts as a match.
async fn matches_any(
    unscoped: &Scraper,
    scope: &Scope,
    rule: &Rule,
    databases: &[&Database],
) -> bool {
    for database in databases {
        if rule.table.matches_all() || !scope.reaches_database(&database.name) {
            return true;
        }
        let found = unscoped
            .tables(database)
            .try_any(async |page| page.iter().any(|entry| rule.matches(entry.name())));
        if found.await.unwrap_or(true) {
            return true;
        }
    }
    false
}
