//! Randomness that is keyed, not drawn from a running stream, so that it is the same after a resume or in another
//! micro-batch.
//!
//! The draws are made here from PCG's raw output: `rand` does not promise the same shuffle from version to version.

use rand::RngCore;
use rand_pcg::Pcg64Mcg;
use xxhash_rust::xxh3::xxh3_128;

pub(crate) struct Random(Pcg64Mcg);

impl Random {
    pub fn keyed(purpose: &str, key: &[u64]) -> Self {
        let bytes: Vec<u8> = purpose.bytes().chain(key.iter().flat_map(|part| part.to_le_bytes())).collect();
        Self(Pcg64Mcg::new(xxh3_128(&bytes)))
    }

    /// In `0..end`.
    pub fn below(&mut self, end: usize) -> usize {
        ((u128::from(self.0.next_u64()) * end as u128) >> 64) as usize
    }

    /// In `[0, 1)`.
    pub fn unit(&mut self) -> f32 {
        (self.0.next_u32() >> 8) as f32 / (1 << 24) as f32
    }

    /// Very nearly from the standard normal distribution.
    pub fn normal(&mut self) -> f32 {
        (0..12).map(|_| self.unit()).sum::<f32>() - 6.0
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.choose(items, items.len());
    }

    /// Cuts `items` down to a random `most` of them, if there are more.
    pub fn keep<T>(&mut self, items: &mut Vec<T>, most: usize) {
        if items.len() > most {
            self.choose(items, most);
            items.truncate(most);
        }
    }

    fn choose<T>(&mut self, items: &mut [T], count: usize) {
        for i in 0..count {
            items.swap(i, i + self.below(items.len() - i));
        }
    }
}
