//! Scalars in TensorBoard's event files: checksummed records, each a small protocol buffer.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Context, Result};

/// Writes one new event file. TensorBoard joins the files of a folder in the order of their names, which is by time.
pub(crate) struct EventWriter {
    file: File,
    path: PathBuf,
}

impl EventWriter {
    pub fn create(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).at(dir)?;
        let time = now();
        let path = dir.join(format!("events.out.tfevents.{}.{:09}.relcache", time.as_secs(), time.subsec_nanos()));
        let mut writer = Self { file: File::create_new(&path).at(&path)?, path };
        writer.write(event(time, 0).bytes(EVENT_FILE_VERSION, b"brain.Event:2"))?;
        Ok(writer)
    }

    /// The point is in the file when this returns.
    pub fn scalar(&mut self, tag: &str, step: u64, value: f64) -> Result<()> {
        self.write(scalar_event(now(), tag, step, value))
    }

    fn write(&mut self, event: Message) -> Result<()> {
        self.file.write_all(&record(&event.0)).at(&self.path)
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

// Field numbers of TensorFlow's `Event`, `Summary` and `Summary.Value`.
const EVENT_WALL_TIME: u8 = 1;
const EVENT_STEP: u8 = 2;
const EVENT_FILE_VERSION: u8 = 3;
const EVENT_SUMMARY: u8 = 5;
const SUMMARY_VALUE: u8 = 1;
const VALUE_TAG: u8 = 1;
const VALUE_SIMPLE: u8 = 2;

fn event(time: Duration, step: u64) -> Message {
    Message::default().double(EVENT_WALL_TIME, time.as_secs_f64()).integer(EVENT_STEP, step)
}

fn scalar_event(time: Duration, tag: &str, step: u64, value: f64) -> Message {
    let value = Message::default().bytes(VALUE_TAG, tag.as_bytes()).float(VALUE_SIMPLE, value as f32);
    event(time, step).bytes(EVENT_SUMMARY, &Message::default().bytes(SUMMARY_VALUE, &value.0).0)
}

fn record(data: &[u8]) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (data.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), data, &checksum(data)].concat()
}

/// An encoded protocol buffer. A field begins with its number and, in the low three bits, its wire type.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn integer(self, field: u8, value: u64) -> Self {
        self.raw(&[field << 3]).varint(value)
    }

    fn double(self, field: u8, value: f64) -> Self {
        self.raw(&[field << 3 | 1]).raw(&value.to_le_bytes())
    }

    fn bytes(self, field: u8, value: &[u8]) -> Self {
        self.raw(&[field << 3 | 2]).varint(value.len() as u64).raw(value)
    }

    fn float(self, field: u8, value: f32) -> Self {
        self.raw(&[field << 3 | 5]).raw(&value.to_le_bytes())
    }

    fn varint(self, value: u64) -> Self {
        if value < 0x80 { self.raw(&[value as u8]) } else { self.raw(&[value as u8 | 0x80]).varint(value >> 7) }
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are those that TensorBoard 2.22's `RecordWriter` wrote for the same `Event`.
    #[test]
    fn a_scalar_is_the_record_that_tensorboard_writes() {
        let written = record(&scalar_event(Duration::from_millis(1500), "val/R@50", 300, 0.25).0);
        let hex: Vec<String> = written.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(
            hex.concat(),
            "1f00000000000000514b441809000000000000f83f10ac022a110a0f0a0876616c2f52403530150000803e89aae63c"
        );
    }

    #[test]
    fn a_second_writer_opens_a_later_file_and_points_are_there_at_once() {
        let dir = tempfile::tempdir().unwrap();
        let mut first = EventWriter::create(&dir.path().join("events")).unwrap();
        first.scalar("train/loss", 1, 2.0).unwrap();
        let second = EventWriter::create(&dir.path().join("events")).unwrap();
        assert!(first.path < second.path);
        assert!(fs::read(&first.path).unwrap().windows(10).any(|bytes| bytes == b"train/loss"));
    }
}
