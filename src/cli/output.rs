//! Results, on standard output.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::error::{Context, Error, ErrorKind, Result};

pub(super) fn line(text: impl Display) -> Result<()> {
    writeln!(io::stdout().lock(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::of(ErrorKind::ClosedPipe, error),
        _ => Error::new(error).within("standard output"),
    })
}

/// One JSON object on one line.
pub(super) fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value).context("standard output")?)
}

/// Aligned columns, the first `text_columns` to the left and the rest to the right. Empty `header` prints none.
pub(super) fn table(header: &[&str], text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (i, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if i < text_columns { CellAlignment::Left } else { CellAlignment::Right });
    }
    line(table.trim_fmt())
}

/// Users' text with its control characters spelled out, so that it cannot drive the terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}
