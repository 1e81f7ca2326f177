//! Finds a query, a statement, a write or a trace by its digest.
//!
//! Digests are random, so in an ordinary index each new row would rewrite a page of its own. Instead, those of
//! new rows gather in memory and go to disk in large, sorted batches. The rows hold their digests too, so a
//! crash loses nothing: opening the store indexes the rows that came after the last batch.

use foldhash::HashMap;
use rusqlite::{Connection, Row};

use crate::{Error, Transaction};

/// They take about 1 MB, and are those of some 20,000 queries.
const MAX_RECENT_DIGESTS: usize = if cfg!(test) { 8 } else { 50_000 };
/// 1 MiB. It rules out nine in ten new digests while the store holds under 1.5 million.
const FILTER_BITS: usize = if cfg!(test) { 256 } else { 1 << 23 };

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
        traces = ifnull((SELECT max(id) FROM traces), 0)";

/// The index's part in memory. It lives as long as one SQLite connection, which a failed transaction closes.
/// A reader's stays empty, so a reader finds by digest only what the writer has put on disk.
#[derive(Default)]
pub(crate) struct DigestIndex {
    /// The rows that came after the last batch.
    recent: HashMap<i64, i64>,
    /// Spares a backlog a read of the disk for each new digest. It is filled at the first full batch.
    on_disk: Option<BloomFilter>,
}

/// Digests are random already, so their own halves serve as the two hashes.
struct BloomFilter(Vec<u8>);

impl BloomFilter {
    fn bits(digest: i64) -> [usize; 2] {
        [digest as u32, (digest >> 32) as u32].map(|half| half as usize % FILTER_BITS)
    }

    fn insert(&mut self, digest: i64) {
        for bit in Self::bits(digest) {
            self.0[bit / 8] |= 1 << (bit % 8);
        }
    }

    fn may_contain(&self, digest: i64) -> bool {
        let is_set = |bit: &usize| self.0[bit / 8] & 1 << (bit % 8) != 0;
        Self::bits(digest).iter().all(is_set)
    }
}

/// Puts the digests of all new rows on disk. A new connection of the store's writer starts with this.
pub(crate) fn write_batch(sqlite: &Connection) -> Result<(), Error> {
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

impl Transaction<'_> {
    /// Indexes the row that was last inserted, and gives its id.
    pub(crate) fn index_new_row(&mut self, digest: i64) -> i64 {
        let row = self.last_inserted_row();
        self.digests.recent.insert(digest, row);
        row
    }

    /// Reads the row that has this digest, by `sql`, which takes the row's id as `?1`.
    pub(crate) fn row_by_digest<T>(
        &self,
        sql: &str,
        digest: i64,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Error> {
        let filter = self.digests.on_disk.as_ref();
        let id = match self.digests.recent.get(&digest) {
            Some(id) => Some(*id),
            None if filter.is_some_and(|filter| !filter.may_contain(digest)) => None,
            None => self.value("SELECT row FROM digests WHERE digest = ?1", [digest])?,
        };
        id.map_or(Ok(None), |id| self.row(sql, [id], read))
    }

    /// Finds a row of `statements` or `traces`, and notes that it was in use on `day`.
    pub(crate) fn use_shared_row(
        &mut self,
        table: &str,
        digest: i64,
        day: i64,
    ) -> Result<Option<i64>, Error> {
        let sql = format!("SELECT id, last_day FROM {table} WHERE id = ?1");
        let found =
            self.row_by_digest(&sql, digest, |row| Ok((row.get(0)?, row.get::<_, i64>(1)?)))?;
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
        if self.digests.recent.len() < MAX_RECENT_DIGESTS {
            return Ok(());
        }
        write_batch(self.connection())?;
        let mut filter = match self.digests.on_disk.take() {
            Some(filter) => filter,
            None => self.filter_of_all_digests()?,
        };
        for (digest, _) in self.digests.recent.drain() {
            filter.insert(digest);
        }
        self.digests.on_disk = Some(filter);
        Ok(())
    }

    fn filter_of_all_digests(&self) -> Result<BloomFilter, Error> {
        let mut filter = BloomFilter(vec![0; FILTER_BITS / 8]);
        self.each_row("SELECT digest FROM digests", [], |row| {
            filter.insert(row.get(0)?);
            Ok(true)
        })?;
        Ok(filter)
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
                    assert!(store.digests.recent.len() < MAX_RECENT_DIGESTS);
                    assert!(count("digests")? <= Some(2 * stored.len() as u32 + 6));
                    Ok(())
                };
                store.blocking_read(check).unwrap();
            }
        }
    }
}
