//! CLIP's tokenizer.

use std::path::PathBuf;

use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::{self, Lowercase, NFC};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{SplitDelimiterBehavior, Tokenizer};

use super::text;
use crate::detector::files::Files;
use crate::error::{Context, Result, bail};

const START: &str = "<|startoftext|>";
const END: &str = "<|endoftext|>";
/// English contractions, runs of letters, single digits, and runs of anything else but spaces.
const WORD: &str = r"'(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";

/// transformers 4 saves `vocab.json` with `merges.txt`, and version 5 one `tokenizer.json`.
pub(super) struct TokenizerFiles {
    vocabulary: PathBuf,
    merges: Option<PathBuf>,
}

impl TokenizerFiles {
    pub fn find(files: &Files) -> Result<Self> {
        let vocabulary = files.require(&["vocab.json", "tokenizer.json"])?;
        let merges = vocabulary.ends_with("vocab.json").then(|| files.require(&["merges.txt"])).transpose()?;
        Ok(Self { vocabulary, merges })
    }

    fn load(&self) -> tokenizers::Result<Tokenizer> {
        let mut tokenizer = match &self.merges {
            Some(merges) => Tokenizer::new(
                BPE::from_file(&self.vocabulary.to_string_lossy(), &merges.to_string_lossy())
                    .unk_token(END.into())
                    .end_of_word_suffix("</w>".into())
                    .build()?,
            ),
            None => Tokenizer::new(Tokenizer::from_file(&self.vocabulary)?.get_model().clone()),
        };
        let words = Split::new(SplitPattern::Regex(WORD.into()), SplitDelimiterBehavior::Removed, true)?;
        tokenizer
            .with_normalizer(Some(normalizers::Sequence::new(vec![NFC.into(), Lowercase.into()])))
            .with_pre_tokenizer(Some(Sequence::new(vec![words.into(), ByteLevel::new(false, false, false).into()])));
        Ok(tokenizer)
    }

    /// Each prompt's tokens between the start and end markers, cut to the length that the text tower reads.
    pub fn encode(&self, prompts: &[&str], config: &text::Config) -> Result<Vec<Vec<i64>>> {
        let (tokenizer, file) = (self.load().at(&self.vocabulary)?, self.vocabulary.display());
        let (Some(start), Some(end)) = (tokenizer.token_to_id(START), tokenizer.token_to_id(END)) else {
            bail!("{file} lacks {START} or {END}, so it is not CLIP's tokenizer");
        };
        let encode = |&prompt: &&str| {
            let encoding = tokenizer.encode_fast(prompt, false).context(format!("the prompt {prompt:?}"))?;
            let words = encoding.get_ids().iter().copied().take((config.positions as usize).saturating_sub(2));
            let ids: Vec<i64> = [start].into_iter().chain(words).chain([end]).map(i64::from).collect();
            if let Some(id) = ids.iter().find(|&&id| id >= config.vocabulary) {
                bail!("{file} has a token {id}, where config.json's vocab_size is {}", config.vocabulary;
                    "use the tokenizer that was saved with these weights");
            }
            Ok(ids)
        };
        prompts.iter().map(encode).collect()
    }
}
