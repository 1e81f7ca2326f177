//! Reading records back in pages.

use athena_agent_model::{DatabaseName, Object, Table, TableName};
use athena_agent_store::{EncodedTable, Error, Measurement, OpenFiles, Store, Transaction};

use crate::minute;

fn put_table(store: &mut Transaction<'_>, name: TableName) -> Result<(), Error> {
    let table = Table {
        name,
        object: Object::default(),
        columns: Vec::new(),
        sql: None,
        constraints: Vec::new(),
    };
    let encoded = EncodedTable::new(&table, None, None).unwrap();
    store
        .put_table(&table, &encoded, minute(0), minute(0), &Default::default())
        .map(drop)
}

#[test]
fn a_databases_tables_are_apart_from_those_of_one_with_a_longer_name() {
    let store = Store::temporary(&OpenFiles::default()).unwrap();
    let databases = ["a", "a b", "a.b", "a_", "aé"].map(|name| DatabaseName::new("c", name));
    let checked = store.blocking_write(|store| {
        for database in &databases {
            put_table(store, database.table("b.t"))?;
        }
        for database in &databases {
            assert_eq!(store.tables_except(database, &[])?, [database.table("b.t")]);
        }
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn pages_give_each_record_once_in_its_latest_place() {
    let store = Store::temporary(&OpenFiles::default()).unwrap();
    let name = |number: usize| TableName::new("c", "d", &number.to_string());
    let checked = store.blocking_write(|store| {
        for number in (0..1100).chain([0]) {
            put_table(store, name(number))?;
        }
        let first = store.tables_by_revision(0, store.revision()?)?;
        let second = store.tables_by_revision(first.last().unwrap().0, store.revision()?)?;
        assert!(!second.is_empty());
        let names = first
            .into_iter()
            .chain(second)
            .map(|(_, record)| record.table.name);
        assert!(names.eq((1..1100).chain([0]).map(name)));
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn a_spool_gives_back_more_than_it_holds_in_memory_as_often_as_it_is_read() {
    let store = Store::temporary(&OpenFiles::default()).unwrap();
    let records: Vec<_> = (0..40).map(|number| "x".repeat(number * 1000)).collect();
    let mut spool = store.spool();
    records
        .iter()
        .for_each(|record| spool.push(record).unwrap());
    for _ in 0..2 {
        let mut offset = 0;
        let next_page = || Some(spool.page(&mut offset).unwrap()).filter(|page| !page.is_empty());
        let pages: Vec<_> = std::iter::from_fn(next_page).collect();
        assert!(pages.len() > 1);
        assert!(pages.concat() == records);
    }
}

#[test]
fn the_last_row_count_is_found_after_any_number_of_cycles_without_one() {
    let store = Store::temporary(&OpenFiles::default()).unwrap();
    let name = DatabaseName::new("awsdatacatalog", "logs").table("events");
    let last = store.blocking_write(|store| {
        put_table(store, name.clone())?;
        for cycle in 0..300 {
            let mut measured = Measurement::default();
            measured.metrics.row_count = (cycle == 0).then_some(7);
            measured.metrics.updated_at = Some(minute(cycle));
            store.put_measurement(&name, &measured, minute(cycle))?;
        }
        store.last_row_count(&name)
    });
    assert_eq!(last.unwrap(), Some(7));
}
