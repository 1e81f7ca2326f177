//! Finds a query, a statement, a write or a trace by its digest.
//!
//! Digests are random, so in an ordinary index each new row would rewrite a page of its own. Instead, those of
//! new rows gather in memory and go to disk in large, sorted batches. The rows hold their digests too, so a
//! crash loses nothing: opening the store indexes the rows that came after the last batch.

use rusqlite::Connection;

use crate::{Error, Transaction};

/// They take about 2 MB, and are those of some 25,000 queries.
const MAX_RECENT_DIGESTS: u32 = if cfg!(test) { 8 } else { 65_536 };

const CREATE_RECENT: &str =
    "CREATE TEMP TABLE recent_digests (digest INTEGER PRIMARY KEY, row INTEGER NOT NULL);";

/// None of these tables uses a row's id again, so the rows past a mark are all that are new.
const NEW_ROWS: &str = "
    SELECT digest, revision FROM queries WHERE revision > (SELECT queries FROM indexed_through)
    UNION ALL SELECT digest, id FROM statements WHERE id > (SELECT statements FROM indexed_through)
    UNION ALL SELECT digest, id FROM writes WHERE id > (SELECT writes FROM indexed_through)
    UNION ALL SELECT digest, id FROM traces WHERE id > (SELECT traces FROM indexed_through)";

const END_BATCH: &str = "
    UPDATE indexed_through SET
        queries = ifnull((SELECT max(revision) FROM queries), 0),
        statements = ifnull((SELECT max(id) FROM statements), 0),
        writes = ifnull((SELECT max(id) FROM writes), 0),
        traces = ifnull((SELECT max(id) FROM traces), 0);
    DELETE FROM recent_digests;";

/// The row that has the digest `?1`. It may have been deleted since.
pub(crate) const ROW_WITH_DIGEST: &str = "coalesce((SELECT row FROM recent_digests WHERE digest = ?1), (SELECT row FROM digests WHERE digest = ?1))";

/// Readies a new connection of the store's writer.
pub(crate) fn open_for_writer(sqlite: &Connection) -> Result<(), Error> {
    sqlite.execute_batch(CREATE_RECENT)?;
    write_batch(sqlite)
}

fn write_batch(sqlite: &Connection) -> Result<(), Error> {
    let mut new_rows = sqlite.prepare(NEW_ROWS)?;
    let batch = new_rows.query_map([], |row| <(i64, i64)>::try_from(row))?;
    let mut batch: Vec<_> = batch.collect::<Result<_, _>>()?;
    if batch.is_empty() {
        return Ok(());
    }
    batch.sort_unstable();
    // For one statement of many rows, SQLite would keep a copy in memory of each page that it changes.
    let mut insert = sqlite.prepare("REPLACE INTO digests VALUES (?1, ?2)")?;
    for entry in batch {
        insert.execute(entry)?;
    }
    Ok(sqlite.execute_batch(END_BATCH)?)
}

/// Readies a reader's connection. It finds by digest only what the writer has put on disk.
pub(crate) fn open_for_reader(sqlite: &Connection) -> Result<(), Error> {
    Ok(sqlite.execute_batch(CREATE_RECENT)?)
}

impl Transaction<'_> {
    /// Indexes the row that was last inserted, and gives its id.
    pub(crate) fn index_new_row(&mut self, digest: i64) -> Result<i64, Error> {
        let row = self.last_inserted_row();
        self.execute("REPLACE INTO recent_digests VALUES (?1, ?2)", [digest, row])?;
        self.has_new_digests = true;
        Ok(row)
    }

    /// Finds a row of `statements` or `traces`, and notes that it was in use on `day`.
    pub(crate) fn use_shared_row(
        &mut self,
        table: &str,
        digest: i64,
        day: i64,
    ) -> Result<Option<i64>, Error> {
        let sql = format!("SELECT id, last_day FROM {table} WHERE id = {ROW_WITH_DIGEST}");
        let found = self.row(&sql, [digest], |row| {
            Ok((row.get(0)?, row.get::<_, i64>(1)?))
        })?;
        let Some((id, last_day)) = found else {
            return Ok(None);
        };
        if last_day < day {
            self.execute(
                &format!("UPDATE {table} SET last_day = ?2 WHERE id = ?1"),
                [id, day],
            )?;
        }
        Ok(Some(id))
    }

    pub(crate) fn write_digests_if_many(&mut self) -> Result<(), Error> {
        let recent = self.value("SELECT count(*) FROM recent_digests", [])?;
        if recent >= Some(MAX_RECENT_DIGESTS) {
            write_batch(self.connection())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use athena_agent_model::{Query, QueryStatus, TableName, Time};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::{ConnectionFolder, Delivered, OpenFiles, Store, WriteEffect, WriteTrace};

    use super::*;

    const QUERIES: i64 = 12;

    #[derive(Debug, Clone, Copy)]
    enum Step {
        Add(i64),
        AddAndRollBack(i64),
        PruneBefore(i64),
        Crash,
    }

    fn day(number: i64) -> Time {
        Time::from_timestamp(number * 86_400, 0).unwrap()
    }

    fn query(number: i64) -> Query {
        Query {
            id: number.to_string(),
            workgroup: String::new(),
            started_at: day(number),
            finished_at: day(number),
            status: QueryStatus::Success,
            scanned_bytes: 0,
            cost_usd: None,
            principal: Default::default(),
            sql: format!("statement {}", number % 3),
            statement: Default::default(),
            details: Default::default(),
        }
    }

    fn trace(number: i64) -> WriteTrace {
        WriteTrace {
            target: TableName::new("c", "d", &format!("t{}", number % 3)),
            effect: WriteEffect::Fill,
            upstreams: Vec::new(),
            created_columns: None,
            untraced: None,
        }
    }

    /// Whether the query was new, and whether its write was.
    fn add(store: &mut Transaction<'_>, number: i64) -> Result<[bool; 2], Error> {
        let query = query(number);
        Ok([
            store.add_query(&query)?,
            store.add_write(&query.id, day(number), &trace(number))?,
        ])
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let step = prop_oneof![
            6 => (0..QUERIES).prop_map(Step::Add),
            1 => (0..QUERIES).prop_map(Step::AddAndRollBack),
            1 => (0..=QUERIES).prop_map(Step::PruneBefore),
            1 => Just(Step::Crash),
        ];
        prop::collection::vec(step, 0..40)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_row_is_found_and_stored_once_through_crashes_and_pruning(steps in steps()) {
            let state = tempfile::TempDir::new().unwrap();
            let folder = ConnectionFolder::new(state.path(), "lake");
            let open = || Store::open(&folder, &OpenFiles::default()).unwrap();
            let mut store = open();
            let mut stored = BTreeSet::new();
            for step in steps {
                match step {
                    Step::Add(number) => {
                        let is_new = store.blocking_write(|store| add(store, number)).unwrap();
                        prop_assert_eq!(is_new, [stored.insert(number); 2]);
                    }
                    Step::AddAndRollBack(number) => {
                        let fail = |store: &mut Transaction<'_>| add(store, number).and(Err::<(), _>(Error::Internal));
                        store.blocking_write(fail).unwrap_err();
                    }
                    Step::PruneBefore(number) => {
                        let all = Delivered { queries: i64::MAX, changes: i64::MAX };
                        store.blocking_write(|store| store.prune(day(number), day(number), all)).unwrap();
                        stored = stored.split_off(&number);
                    }
                    Step::Crash => store = open(),
                }
                let check = |store: &Transaction<'_>| {
                    for number in 0..QUERIES {
                        let id = number.to_string();
                        let expected = stored.get(&number).copied();
                        assert_eq!(store.query(&id)?, expected.map(query));
                        assert_eq!(store.write_of(&id)?.map(|write| write.trace), expected.map(trace));
                    }
                    let count = |table| store.value::<u32>(&format!("SELECT count(*) FROM {table}"), []);
                    assert!(count("statements")? <= Some(3) && count("traces")? <= Some(3));
                    assert!(count("recent_digests")? < Some(MAX_RECENT_DIGESTS));
                    assert!(count("digests")? <= Some(2 * stored.len() as u32 + 6));
                    Ok(())
                };
                store.blocking_read(check).unwrap();
            }
        }
    }
}
