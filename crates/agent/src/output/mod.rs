//! Rows on standard output: a table for people, or JSON lines or CSV for programs.

mod cell;
mod table;
mod terminal;

use std::io::{self, BufWriter, Stdout, Write};

use itertools::Itertools;

pub use cell::Cell;
use cell::csv_text;
use table::TableLayout;
pub use terminal::{hanging, paragraph, printable, printable_lines};

/// A table's columns are aligned over this many rows, and the next rows start a new one.
const ROWS_PER_TABLE: usize = 1000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

pub struct Sheet {
    format: Format,
    headers: Vec<String>,
    /// A table's rows, until they can be aligned.
    held: Vec<Vec<Cell>>,
    layout: TableLayout,
    has_printed: bool,
    out: BufWriter<Stdout>,
}

impl Sheet {
    /// It prints nothing yet, so a command that then fails leaves no header behind.
    pub fn new(format: Format, headers: impl IntoIterator<Item: Into<String>>) -> Self {
        let mut headers: Vec<String> = headers.into_iter().map(Into::into).collect();
        if format == Format::Json {
            number_repeats(&mut headers);
        }
        Self {
            format,
            headers,
            held: Vec::new(),
            layout: TableLayout::default(),
            has_printed: false,
            out: BufWriter::new(io::stdout()),
        }
    }

    /// In a table, cuts a cell that does not fit instead of wrapping it.
    pub fn with_one_line_rows(mut self) -> Self {
        self.layout.has_one_line_rows = true;
        self
    }

    /// A table leaves these columns out where they are empty, and in this order where it is too wide.
    pub fn with_optional(mut self, headers: &'static [&'static str]) -> Self {
        self.layout.optional = headers;
        self
    }

    pub fn push(&mut self, row: Vec<Cell>) -> io::Result<()> {
        self.print_csv_header()?;
        match self.format {
            Format::Csv => writeln!(self.out, "{}", row.iter().map(Cell::csv).format(",")),
            Format::Json => {
                let object = self.headers.iter().cloned().zip(row.iter().map(Cell::json));
                writeln!(self.out, "{}", serde_json::Value::Object(object.collect()))
            }
            Format::Table => {
                self.held.push(row);
                if self.held.len() == ROWS_PER_TABLE {
                    self.print_table()
                } else {
                    Ok(())
                }
            }
        }
    }

    /// Shows the lines so far, before a wait for more.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.print_csv_header()?;
        if self.format == Format::Table && !(self.held.is_empty() && self.has_printed) {
            self.print_table()?;
        }
        self.out.flush()
    }

    fn print_csv_header(&mut self) -> io::Result<()> {
        if self.format != Format::Csv || self.has_printed {
            return Ok(());
        }
        self.has_printed = true;
        let headers = self.headers.iter().map(|header| csv_text(header));
        writeln!(self.out, "{}", headers.format(","))
    }

    fn print_table(&mut self) -> io::Result<()> {
        let table = self
            .layout
            .draw(&self.headers, &self.held, terminal::width());
        self.held.clear();
        self.has_printed = true;
        writeln!(self.out, "{table}")?;
        self.out.flush()
    }
}

/// A query may give two columns one name, which a JSON object cannot.
fn number_repeats(headers: &mut [String]) {
    let mut taken = std::collections::HashSet::new();
    for header in headers {
        let name = header.clone();
        let mut number = 1;
        while !taken.insert(header.clone()) {
            number += 1;
            *header = format!("{name}_{number}");
        }
    }
}
