//! The SPIR-V module that goes with a pasted failure.

use nirscope_evidence::{Cause, Hearsay};
use nirscope_format::Device;
use nirscope_spirv::Module;
use nirscope_spirv_tools::{Environment, Listing, Verdict, assemble, validate};

use crate::CheckedModule;
use crate::modules::vulkan_environment;

pub struct Pasted {
    pub checked: CheckedModule,
    /// Each instruction as the text has it; none for a binary.
    pub lines: Vec<(usize, String)>,
    /// The driver itself read it, as against someone pasting it nearby.
    pub is_certain: bool,
}

/// The error says why a module that is at hand cannot be used.
pub fn find(hearsay: &Hearsay, supplied: Option<&[u32]>) -> Result<Option<Pasted>, String> {
    let translators = || hearsay.stops.iter().filter_map(|stop| stop.translator.as_ref());
    let read =
        translators().map(|translator| &translator.words[..]).find(|words| !words.is_empty());
    let (words, lines) = match (read.or(supplied), &hearsay.assembly) {
        (Some(words), _) => (words.to_vec(), Vec::new()),
        (None, Some(assembly)) if !assembly.is_whole => {
            return Err("the SPIR-V in the text is cut off".into());
        }
        (None, Some(assembly)) => {
            let version = assembly.version.iter().map(|version| format!("; Version: {version}"));
            let text =
                Vec::from_iter(assembly.instructions.iter().cloned().chain(version)).join("\n");
            let words = assemble(&text)
                .map_err(|why| format!("the SPIR-V in the text does not assemble: {why}"))?;
            (words, (1..).zip(assembly.instructions.iter().cloned()).collect())
        }
        (None, None) => return Ok(None),
    };
    let module = Module::new(&words);
    let offset = translators().find_map(|translator| translator.offset).filter(|_| read.is_none());
    if let Some(offset) =
        offset.filter(|&offset| module.at_offset(offset).is_none_or(|found| found.offset != offset))
    {
        return Err(format!(
            "no instruction of the SPIR-V starts at byte {offset}, so it is not the module that \
             failed"
        ));
    }
    let is_kernel = nirscope_spirv::is_kernel(module.words);
    let environment =
        if is_kernel { Environment::Universal } else { vulkan_environment(&Device::default()) };
    let verdict = validate(&module, environment);
    let is_refused =
        hearsay.stops.iter().any(|stop| matches!(stop.cause, Cause::Translator { .. }));
    Ok(Some(Pasted {
        is_certain: read.or(supplied).is_some() || offset.is_some() && is_refused,
        checked: CheckedModule {
            position: 0,
            stage: "",
            words,
            entry_point: None,
            environment,
            verdict,
            generated: false,
        },
        lines,
    }))
}

impl Pasted {
    pub fn is_valid(&self) -> bool {
        matches!(self.checked.verdict, Verdict::Valid)
    }

    pub fn entry_points(&self) -> Vec<String> {
        Module::new(&self.checked.words).entry_points().into_iter().map(|each| each.name).collect()
    }

    pub fn listing(&self) -> Listing {
        let mut listing = Listing::new(&Module::new(&self.checked.words));
        listing.adopt_source(self.lines.iter().map(|(_, line)| line.as_str()));
        listing
    }
}
