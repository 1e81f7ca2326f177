//! Reads chosen columns of a Parquet file as JSON rows, so that checkpoints parse as commits do.

use std::sync::Arc;

use parquet::bloom_filter::Sbbf;
use parquet::column::page::PageReader;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
    RowGroupMetaData,
};
use parquet::file::reader::RowGroupReader;
use parquet::record::reader::{RowIter, TreeBuilder};
use parquet::schema::types::{SchemaDescriptor, Type};
use serde_json::Value;

use super::files::FileRecord;
use super::parquet_guard::{DAMAGED, checked_schema};
use super::parquet_pages::{ColumnPages, RemoteFile};
use crate::allowance::Claim;
use crate::error::{Error, Fault};
use crate::storage::catch_panic;
use crate::{Storage, StoredFile, limits};

/// The values read ahead in each column. Each keeps its page in memory.
const BATCH_SIZE: usize = 64;
/// A decoded footer takes up to about this many times the memory of its bytes.
const FOOTER_EXPANSION: usize = 12;

/// Passes each row to `visit`, with only the dotted `columns` and what lies under them.
///
/// Only the footer and those columns are downloaded. The file must have one of the top-level
/// columns in `expected`.
pub fn for_each_row(
    storage: &dyn Storage,
    url: &str,
    file: &StoredFile,
    expected: &[&str],
    columns: &[&str],
    visit: impl FnMut(Value) -> Result<(), Fault>,
) -> Result<(), Error> {
    let ranges = storage
        .open_ranges(url, file.etag.as_deref())
        .map_err(Error::Storage)?;
    let file = Arc::new(RemoteFile::new(ranges, file.size, storage.allowance()));
    let outcome = catch_panic(|| read_rows(&file, expected, columns, visit));
    file.explain(outcome, url)
}

fn read_rows(
    file: &Arc<RemoteFile>,
    expected: &[&str],
    columns: &[&str],
    mut visit: impl FnMut(Value) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut memory = file.allowance.empty_claim();
    let metadata = read_footer(file, &mut memory)?;
    let schema = metadata.file_metadata().schema();
    if !schema
        .get_fields()
        .iter()
        .any(|field| expected.contains(&field.name()))
    {
        return Err(Fault::Malformed("it is not a Delta checkpoint"));
    }
    let wanted: Vec<Vec<_>> = columns
        .iter()
        .map(|path| path.split('.').collect())
        .collect();
    let Some(projection) = project(schema, &mut Vec::new(), &wanted) else {
        return Ok(());
    };
    let projection = Arc::new(SchemaDescriptor::new(Arc::new(projection)));
    memory.grow(projection.num_columns() * BATCH_SIZE * size_of::<[usize; 5]>())?;
    // Most rows are live files. It is cheaper to ask for their memory now than halfway through.
    let stated_rows = usize::try_from(metadata.file_metadata().num_rows()).unwrap_or(0);
    file.allowance
        .foresee(stated_rows.saturating_mul(size_of::<FileRecord>()))?;
    let mut rows = 0;
    for metadata in metadata.row_groups() {
        let reader = TreeBuilder::new().with_batch_size(BATCH_SIZE);
        let group = reader.as_iter(projection.clone(), &RowGroup { file, metadata });
        for row in group.map_err(|_| DAMAGED)? {
            rows += 1;
            limits::CHECKPOINT_VALUES.check(rows)?;
            file.allowance.check_cancelled()?;
            visit(row.map_err(|_| DAMAGED)?.to_json_value())?;
        }
    }
    Ok(())
}

/// A file ends with its footer, the footer's length and `PAR1`.
fn read_footer(file: &RemoteFile, memory: &mut Claim) -> Result<ParquetMetaData, Fault> {
    let footer_end = file.size.checked_sub(8).ok_or(DAMAGED)?;
    let ending = file.read(footer_end..file.size)?;
    let length = ending
        .strip_suffix(b"PAR1")
        .and_then(|bytes| bytes.try_into().ok());
    let length = u32::from_le_bytes(length.ok_or(DAMAGED)?);
    let footer_start = footer_end.checked_sub(length.into()).ok_or(DAMAGED)?;
    limits::PARQUET_FOOTER.check(length as usize)?;
    memory.grow(length as usize * FOOTER_EXPANSION)?;
    let footer = file.read(footer_start..footer_end)?;
    // Given the checked schema, the decoder skips any other that the footer may hold.
    let options = ParquetMetaDataOptions::new()
        .with_schema(checked_schema(&footer, memory)?)
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))
        .map_err(|_| DAMAGED)
}

/// Gives the `parquet` crate's row reader our own pages.
struct RowGroup<'a> {
    file: &'a Arc<RemoteFile>,
    metadata: &'a RowGroupMetaData,
}

impl RowGroupReader for RowGroup<'_> {
    fn metadata(&self) -> &RowGroupMetaData {
        self.metadata
    }

    fn num_columns(&self) -> usize {
        self.metadata.num_columns()
    }

    fn get_column_page_reader(&self, index: usize) -> ParquetResult<Box<dyn PageReader>> {
        let pages = ColumnPages::new(self.file.clone(), self.metadata, index);
        Ok(Box::new(pages.ok_or_else(|| {
            ParquetError::General("no such column".into())
        })?))
    }

    fn get_column_bloom_filter(&self, _index: usize) -> Option<&Sbbf> {
        None
    }

    fn get_row_iter(&self, projection: Option<Type>) -> ParquetResult<RowIter<'_>> {
        RowIter::from_row_group(projection, self)
    }
}

fn is_wanted(path: &[String], wanted: &[Vec<&str>]) -> bool {
    wanted.iter().any(|prefix| {
        path.get(..prefix.len())
            .is_some_and(|start| start == prefix)
    })
}

/// The part of `node` that is wanted, if any.
fn project(node: &Type, path: &mut Vec<String>, wanted: &[Vec<&str>]) -> Option<Type> {
    if is_wanted(path, wanted) {
        return Some(node.clone());
    }
    let Type::GroupType { basic_info, fields } = node else {
        return None;
    };
    let kept = fields.iter().filter_map(|field| {
        path.push(field.name().to_owned());
        let kept = project(field, path, wanted);
        path.pop();
        kept.map(Arc::new)
    });
    let fields: Vec<_> = kept.collect();
    (!fields.is_empty()).then(|| Type::GroupType {
        basic_info: basic_info.clone(),
        fields,
    })
}
