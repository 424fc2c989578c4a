//! One statement of a script, read from the left.

use crate::script::{count, float};

pub struct Words<'a>(pub &'a [&'a str]);

impl<'a> Words<'a> {
    pub fn word(&mut self) -> Result<&'a str, String> {
        self.0.split_off_first().copied().ok_or_else(|| "the statement ends too soon".into())
    }

    pub fn next(&mut self) -> Option<&'a str> {
        self.word().ok()
    }

    pub fn take(&mut self, keyword: &str) -> bool {
        self.0.first() == Some(&keyword) && self.word().is_ok()
    }

    pub fn expect(&mut self, keyword: &str) -> Result<&mut Self, String> {
        if self.take(keyword) { Ok(self) } else { Err(format!("expected {keyword}")) }
    }

    pub fn count<T: TryFrom<i128>>(&mut self) -> Result<T, String> {
        count(self.word()?)
    }

    /// Up to the next word that is not a number.
    pub fn numbers(&mut self) -> &'a [&'a str] {
        let length =
            self.0.iter().take_while(|word| float(word.trim_end_matches('%')).is_ok()).count();
        self.0.split_off(..length).unwrap_or_default()
    }
}

pub fn unsupported(word: &str) -> String {
    format!("{word} is not supported; only Amber's compute scripts are")
}
