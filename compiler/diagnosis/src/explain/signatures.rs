//! What certain failures usually mean, kept as data that users can add to.

use std::collections::BTreeMap;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::{Blame, Kind};

#[derive(Default)]
pub struct Signatures(Vec<(Regex, Signature)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pattern: String,
    pub meaning: String,
    pub blame: Option<Blame>,
    pub kind: Option<Kind>,
    #[serde(default)]
    pub suspects: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    signature: Vec<Signature>,
}

impl Signatures {
    pub const BUILT_IN: &str = include_str!("../../signatures.toml");

    /// Those added later take precedence.
    pub fn add(&mut self, toml: &str) -> Result<(), String> {
        let file: File = toml::from_str(toml).map_err(|error| error.to_string())?;
        for signature in file.signature.into_iter().rev() {
            let pattern = RegexBuilder::new(&signature.pattern).unicode(false).build();
            self.0.insert(0, (pattern.map_err(|error| error.to_string())?, signature));
        }
        Ok(())
    }

    /// Each with the words that it matched.
    pub(crate) fn matching(&self, text: &str) -> Vec<(&Signature, String)> {
        let matched = |pattern: &Regex| {
            Some(String::from_utf8_lossy(pattern.find(text.as_bytes())?.as_bytes()).into_owned())
        };
        self.0
            .iter()
            .filter_map(|(pattern, signature)| Some((signature, matched(pattern)?)))
            .collect()
    }
}
