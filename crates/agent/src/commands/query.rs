//! `query`: read-only SQL from the terminal.

use anyhow::{Result, anyhow};
use athena_agent_engine::first_out_of_scope;
use athena_agent_scraper::{Error, Outcome, Results, Scraper};
use athena_agent_sql::{MAX_SQL_BYTES, quote_identifier};
use itertools::Itertools;
use tokio::io::AsyncReadExt;

use super::Exit;
use super::target::Chosen;
use crate::cli::{Query, QueryFlags};
use crate::config::{self, Encryption, Invalid, Sources};
use crate::connection::{Connection, ConnectionBuilder};
use crate::output::{Cell, Format, Sheet};
use crate::process::Process;

pub async fn query(flags: Query, sources: &Sources, process: &Process) -> Result<Exit> {
    let selection = flags.target.select(sources, process).await?;
    let ([Chosen { id, config, .. }], false) = (selection.chosen.as_slice(), selection.is_group)
    else {
        let cause = "`--connection`: a query runs on one connection: give its id";
        return Err(Invalid(cause.to_owned()).into());
    };
    let mut connection = config.clone();
    apply(&flags.settings, &mut connection);
    let builder = Connection::builder(&selection.loaded, process, id, &connection)?;
    let scraper = builder.scraper().await;
    match &flags.id {
        Some(id) if flags.abort => scraper.stop(id).await?,
        Some(id) => {
            let results = scraper
                .resume(id)
                .await
                .map_err(|error| explain(&error, ""))?;
            print_rows(results, flags.format).await?;
        }
        None => start(&scraper, builder, &flags).await?,
    }
    Ok(Exit::Done)
}

async fn start(scraper: &Scraper, builder: ConnectionBuilder<'_>, flags: &Query) -> Result<()> {
    let sql = match (flags.sql.as_deref(), &flags.table) {
        (Some("-"), _) => {
            // Enough past the limit, even after a BOM, for the guard to refuse a statement that is too long.
            let mut sql = String::new();
            tokio::io::stdin()
                .take(MAX_SQL_BYTES as u64 + 4)
                .read_to_string(&mut sql)
                .await?;
            sql.trim_start_matches('\u{feff}').to_owned()
        }
        (_, Some(table)) => select(table, flags),
        (sql, None) => sql.unwrap_or_default().to_owned(),
    };
    let statement = scraper
        .prepare(&sql, &flags.parameters)
        .map_err(|refusal| Invalid(refusal.to_string()))?;
    if !scraper.settings().scope.is_everything() {
        let connection = builder.without_state().await?;
        if let Some(table) =
            first_out_of_scope(&connection.engine, statement.tables().clone()).await?
        {
            return Err(Invalid(format!("{table} stands for a table that is out of scope")).into());
        }
    }
    let explain = |error| explain(&error, &sql);
    if flags.no_wait {
        super::print(scraper.submit(&statement).await.map_err(explain)? + "\n")?;
    } else if flags.shape {
        let (columns, outcome) = scraper.shape(&statement).await.map_err(explain)?;
        let mut sheet = Sheet::new(flags.format, ["column", "type"]);
        for column in columns {
            sheet.push(vec![
                Cell::Text(column.name),
                Cell::Text(column.athena_type),
            ])?;
        }
        sheet.finish()?;
        report(&outcome);
    } else {
        let results = scraper.run(&statement).await.map_err(explain)?;
        print_rows(results, flags.format).await?;
    }
    Ok(())
}

/// Lets each flag that is given override its key.
fn apply(flags: &QueryFlags, connection: &mut config::Connection) {
    if let Some(workgroup) = &flags.workgroup {
        connection.athena.workgroup.clone_from(workgroup);
    }
    let query = &mut connection.query;
    if let Some(database) = &flags.database {
        query.database.clone_from(database);
    }
    if flags.output_location.is_some() {
        query.output_location.clone_from(&flags.output_location);
    }
    // `SSE_S3` takes no key, so it also overrides the key of the config.
    if flags.kms_key.is_some() || flags.encryption == Some(Encryption::SseS3) {
        query.kms_key.clone_from(&flags.kms_key);
    }
    query.encryption = flags.encryption.or(query.encryption);
    query.reuse_results = flags
        .reuse_results
        .unwrap_or(query.reuse_results || flags.reuse_max_age.is_some());
    query.reuse_max_age = flags.reuse_max_age.unwrap_or(query.reuse_max_age);
    query.timeout = flags.timeout.unwrap_or(query.timeout);
    query.fetch_size = flags.fetch_size.unwrap_or(query.fetch_size);
    query.max_scanned_bytes = flags.max_scanned_bytes.or(query.max_scanned_bytes);
    query.keep_results = flags.keep_results.unwrap_or(query.keep_results);
}

/// Names are quoted, so they are only ever names. The condition is SQL, which the guard then judges.
fn select(table: &str, flags: &Query) -> String {
    let name = |name: &str| quote_identifier(name.trim().trim_matches('"'));
    let sort_key = |key: &String| match key.trim().rsplit_once([' ', ':']) {
        Some((column, way)) if ["asc", "desc"].contains(&way.to_lowercase().as_str()) => {
            format!("{} {}", name(column), way.to_uppercase())
        }
        _ => name(key),
    };
    let column = |column: &String| match column.as_str() {
        "*" => column.clone(),
        _ => name(column),
    };
    let columns = match flags.columns.as_slice() {
        [] => "*".to_owned(),
        columns => columns.iter().map(column).join(", "),
    };
    let table = table.split('.').map(name).join(".");
    let mut sql = format!("SELECT {columns}\nFROM {table}");
    if let Some(condition) = &flags.condition {
        sql += &format!("\nWHERE {condition}");
    }
    if !flags.order_by.is_empty() {
        sql += &format!(
            "\nORDER BY {}",
            flags.order_by.iter().map(sort_key).join(", ")
        );
    }
    if let Some(limit) = flags.limit {
        sql += &format!("\nLIMIT {limit}");
    }
    sql
}

async fn print_rows(mut results: Results, format: Format) -> Result<()> {
    let mut sheet = Sheet::new(
        format,
        results.columns.iter().map(|column| column.name.clone()),
    );
    while let Some(page) = results.next_page().await? {
        page.into_iter()
            .try_for_each(|row| sheet.push(row.into_iter().map(Cell::Sql).collect()))?;
        sheet.flush()?;
    }
    sheet.finish()?;
    report(&results.outcome);
    Ok(())
}

fn report(outcome: &Outcome) {
    let cost = outcome.cost_usd.map_or("billed by DPU".to_owned(), |usd| {
        Cell::Dollars(usd).readable()
    });
    let reused = if outcome.is_reused {
        ", an earlier result"
    } else {
        ""
    };
    eprintln!(
        "query {}: {} scanned, {cost}{reused}",
        outcome.id,
        Cell::Bytes(outcome.scanned_bytes).readable()
    );
}

/// Adds Athena's own message. It may quote data, but the user who sees it wrote the query.
fn explain(error: &Error, sql: &str) -> anyhow::Error {
    let Some(detail) = error.private_detail().filter(|detail| !detail.is_empty()) else {
        return error.clone().into();
    };
    let unknown = detail
        .split_once("Column '")
        .and_then(|(_, rest)| rest.split_once("' cannot be resolved"));
    let hint = match unknown {
        Some((word, _))
            if sql
                .to_lowercase()
                .contains(&format!("\"{}\"", word.to_lowercase())) =>
        {
            format!("\nhint: double quotes name a column; for text, use single quotes: '{word}'")
        }
        _ => String::new(),
    };
    anyhow!("{error}\n{detail}{hint}")
}
