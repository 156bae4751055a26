//! Results, on standard output.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::scene::Dropped;
use crate::text::{printable, spelled_out};

/// Text for a person, of one line or several.
pub(super) fn line(text: impl Display) -> Result<()> {
    raw(Vec::from_iter(text.to_string().split('\n').map(printable)).join("\n"))
}

/// A line for each cause, after a command's other lines.
pub(super) fn dropped(dropped: &Dropped) -> Result<()> {
    dropped.lines().try_for_each(line)
}

/// A line of JSON. That leaves some control characters as they are, though it has escapes for them.
pub(super) fn json_line(text: &str) -> Result<()> {
    raw(spelled_out(text, |c| format!("\\u{:04x}", c as u32)))
}

/// Text of our own, such as a script.
pub(super) fn raw(text: impl Display) -> Result<()> {
    writeln!(io::stdout().lock(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::of(ErrorKind::ClosedPipe, error),
        _ => Error::new(error).within("standard output"),
    })
}

/// One JSON object on one line.
pub(super) fn json(value: &impl Serialize) -> Result<()> {
    json_line(&serde_json::to_string(value).context("standard output")?)
}

/// Aligned columns, the first `text_columns` to the left and the rest to the right. Empty `header` prints none.
pub(super) fn table(header: &[&str], text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header.iter().map(|title| printable(title)));
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (i, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if i < text_columns { CellAlignment::Left } else { CellAlignment::Right });
    }
    line(table.trim_fmt())
}
