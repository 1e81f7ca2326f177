//! Goes through all the records of one kind, in the order of their names, with one page in memory.

use athena_agent_model::{LineageSource, Object, TableName};

use crate::{Error, LineageRecord, MeasurementRecord, TableRecord, Transaction};

impl Transaction<'_> {
    /// Every table and view.
    pub fn all_tables(&self) -> impl Iterator<Item = Result<TableRecord, Error>> {
        paged(
            |after| self.tables_by_name(after),
            |record| &record.table.name,
        )
    }

    /// As [`Self::all_tables`], but only their entries in the object list, which is quicker.
    pub fn all_objects(&self) -> impl Iterator<Item = Result<(TableName, Object), Error>> {
        paged(|after| self.objects_by_name(after), |(name, _)| name)
    }

    /// The numbers of every table that has been measured.
    pub fn all_measurements(&self) -> impl Iterator<Item = Result<MeasurementRecord, Error>> {
        paged(
            |after| self.measurements_by_name(after),
            |record| &record.table,
        )
    }

    /// Every table that has edges from `source`.
    pub fn all_lineage(
        &self,
        source: LineageSource,
    ) -> impl Iterator<Item = Result<LineageRecord, Error>> {
        paged(
            move |after| self.lineage_by_name(source, after),
            |record| &record.lineage.downstream,
        )
    }
}

/// It ends at the first empty page. After an error, the next call asks for the same page again.
fn paged<T>(
    read_page: impl Fn(Option<&TableName>) -> Result<Vec<T>, Error>,
    name_of: fn(&T) -> &TableName,
) -> impl Iterator<Item = Result<T, Error>> {
    let mut page = Vec::new().into_iter();
    let mut after = None;
    std::iter::from_fn(move || {
        if page.as_slice().is_empty() {
            page = match read_page(after.as_ref()) {
                Ok(records) => records.into_iter(),
                Err(error) => return Some(Err(error)),
            };
            after = Some(name_of(page.as_slice().last()?).clone());
        }
        page.next().map(Ok)
    })
}
