//! Lays rows out as a table that fits a width.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Row, Table, presets};
use textwrap::core::display_width;

use super::{Cell, printable};

const GAP: u16 = 2;
/// An optional column is left out rather than squeeze a text below this.
const COMFORTABLE_TEXT_WIDTH: usize = 28;
/// Rather than squeeze texts below this, a table is left too wide.
const MIN_TEXT_WIDTH: usize = 8;

#[derive(Default)]
pub(super) struct TableLayout {
    pub has_one_line_rows: bool,
    pub optional: &'static [&'static str],
}

struct Column<'a> {
    header: &'a str,
    texts: Vec<String>,
    width: usize,
    is_number: bool,
    /// Numbers and times are never wrapped or cut.
    is_rigid: bool,
    is_empty: bool,
}

impl TableLayout {
    pub fn draw(&self, headers: &[String], rows: &[Vec<Cell>], width: Option<u16>) -> String {
        let columns = headers.iter().enumerate();
        let mut columns: Vec<_> = columns
            .map(|(index, header)| Column::new(header, rows, index))
            .collect();
        columns.retain(|column| !(column.is_empty && self.optional.contains(&column.header)));
        // The last column's gap is trimmed, so it may lie past the edge.
        let width = width.map(|width| width.saturating_add(GAP));
        let fits = |columns: &[Column<'_>], text_width| {
            let needed = columns
                .iter()
                .map(|column| self.least_width(column, text_width) + usize::from(GAP));
            width.is_none_or(|width| needed.sum::<usize>() <= width.into())
        };
        for header in self.optional {
            if !fits(&columns, COMFORTABLE_TEXT_WIDTH) {
                columns.retain(|column| column.header != *header);
            }
        }

        let mut table = Table::new();
        table
            .load_preset(presets::NOTHING)
            .set_truncation_indicator("…");
        table.set_header(columns.iter().map(|column| printable(column.header)));
        for index in 0..rows.len() {
            let mut row = Row::from(columns.iter().map(|column| &column.texts[index]));
            if self.has_one_line_rows {
                row.max_height(1);
            }
            table.add_row(row);
        }
        if let Some(width) = width.filter(|_| fits(&columns, MIN_TEXT_WIDTH)) {
            table
                .set_content_arrangement(ContentArrangement::Dynamic)
                .set_width(width);
        }
        for (drawn, column) in table.column_iter_mut().zip(&columns) {
            drawn.set_padding((0, GAP));
            if column.is_number {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
            if self.is_kept_whole(column) {
                drawn.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table.trim_fmt()
    }

    fn is_kept_whole(&self, column: &Column<'_>) -> bool {
        column.is_rigid || self.optional.contains(&column.header)
    }

    fn least_width(&self, column: &Column<'_>, text_width: usize) -> usize {
        if self.is_kept_whole(column) {
            column.width
        } else {
            column.width.min(text_width)
        }
    }
}

impl<'a> Column<'a> {
    fn new(header: &'a str, rows: &[Vec<Cell>], index: usize) -> Self {
        let cells = || {
            rows.iter()
                .map(|row| row.get(index).unwrap_or(&Cell::Absent))
        };
        let texts: Vec<_> = cells().map(Cell::readable).collect();
        let widths = texts.iter().map(|text| display_width(text));
        let is_number = cells().any(Cell::is_number);
        Self {
            header,
            width: widths.fold(display_width(header), usize::max),
            is_number,
            is_rigid: is_number || cells().any(|cell| matches!(cell, Cell::Moment(_))),
            is_empty: cells().all(|cell| matches!(cell, Cell::Absent)),
            texts,
        }
    }
}
