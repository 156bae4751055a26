//! Rows of text as programs and spreadsheets save them: divided by commas, semicolons or tabs.

use std::io::{Cursor, Read};
use std::path::Path;

use csv::{ByteRecord, ReaderBuilder, Terminator, Trim};

use super::source;
use crate::error::{Context, Result};
use crate::progress::Progress;

/// How much of a file is looked at to find its separator.
const SAMPLE_BYTES: u64 = 1 << 16;

/// The most rows that may stand above a table, as its title or as notes.
pub(crate) const MOST_TITLE_ROWS: usize = 20;

pub(crate) struct Row {
    pub line: u64,
    /// Trimmed, and without the empty ones at the end.
    pub fields: ByteRecord,
}

/// The rows that are not blank.
pub(crate) fn rows<'a>(file: &'a Path, progress: &'a dyn Progress) -> Result<impl Iterator<Item = Result<Row>> + 'a> {
    let (mut text, mut sample) = (source::text(file, progress)?, Vec::new());
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample).at(file)?;
    // Ending rows at the line feed alone keeps line numbers right under CRLF; the trim takes the carriage return.
    let end = if sample.trim_ascii_end().contains(&b'\r') && !sample.contains(&b'\n') { b'\r' } else { b'\n' };
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).terminator(Terminator::Any(end));
    let records = builder.delimiter(separator(&sample, end)).from_reader(Cursor::new(sample).chain(text));
    let row = move |fields: csv::Result<ByteRecord>| {
        let mut fields = fields.at(file)?;
        fields.truncate(fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1));
        Ok(Row { line: fields.position().map_or(0, csv::Position::line), fields })
    };
    Ok(records.into_byte_records().map(row).filter(|row| !row.as_ref().is_ok_and(|row| row.fields.is_empty())))
}

/// The one that most lines have. A comma comes last, since names and numbers hold commas too.
fn separator(sample: &[u8], end: u8) -> u8 {
    let lines_with = |separator: &u8| sample.split(|&byte| byte == end).filter(|line| line.contains(separator)).count();
    [b',', b';', b'\t'].into_iter().max_by_key(lines_with).unwrap_or(b',')
}
