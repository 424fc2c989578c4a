//! A diagnosis from what someone else saw: a paste, a log or a core file.
//!
//! The accounts are those of a live failure. What differs is how little can be taken for granted.

mod inference;
mod module;
mod signatures;

pub use signatures::Signatures;

use nirscope_evidence::{Cause, Hearsay, Stop};
use nirscope_format::Timeline;

use crate::{Blame, Case, Failure, Grounds, Kind, Report, diagnose};
use module::Pasted;
use signatures::Signature;

pub struct Explanation<'a> {
    /// Its file, as a shell would need it.
    pub input: &'a str,
    pub hearsay: &'a Hearsay,
    /// A shader of the log that our verifier found fault with, and the step at which it did.
    pub invalid: Option<(&'a Timeline, usize)>,
    /// The shader of a loop of passes that the log ends in.
    pub endless: Option<&'a Timeline>,
    /// The passes up to the stop, if a debugger has watched them.
    pub history: Option<&'a Timeline>,
    /// The module, if the user has it.
    pub spirv: Option<&'a [u32]>,
    pub signatures: &'a Signatures,
}

impl Explanation<'_> {
    /// `None` if the text holds nothing that we know.
    pub fn report(&self) -> Option<Report> {
        let hearsay = self.hearsay;
        let mut report =
            Report { snapshots: hearsay.snapshots, is_hearsay: true, ..Report::default() };
        let module = module::find(hearsay, self.spirv).unwrap_or_else(|why| {
            report.incomplete.push(why);
            None
        });
        let known = self.signatures.matching(&hearsay.text);
        for (mut failure, stop) in self.failures(module.as_ref(), &known) {
            let to_print =
                stop.and_then(|stop| inference::from_debugger(&mut failure, stop, hearsay));
            self.infer(&mut failure, module.as_ref(), &known);
            if report.failures.is_empty() && failure.kind != Kind::SpirvInvalid {
                if module.is_none() && failure.blame == Blame::Unknown {
                    report.next.extend(to_print);
                    report
                        .next
                        .extend((failure.kind == Kind::SpirvParse).then(|| self.way_to_module()));
                }
                report.next.push(self.way_to_live_run());
            }
            let is_same = |told: &Failure| {
                told.signature == failure.signature && told.summary == failure.summary
            };
            if !report.failures.iter().any(is_same) {
                report.failures.push(failure);
            }
        }
        self.add_gaps(&mut report, module.as_ref());
        let is_empty =
            report.failures.is_empty() && report.incomplete.is_empty() && report.snapshots == 0;
        (!is_empty || module.is_some()).then_some(report)
    }

    /// Each with the stop that it tells of.
    fn failures(
        &self,
        module: Option<&Pasted>,
        known: &[(&Signature, String)],
    ) -> Vec<(Failure, Option<&Stop>)> {
        let unstated = |cause| self.diagnose(Some(&Stop::new(cause)), None, module);
        let ours = self.invalid.and_then(|invalid| self.diagnose(None, Some(invalid), module));
        let endless = self.endless.and_then(|_| unstated(Cause::Livelock));
        let mut failures =
            Vec::from_iter(ours.into_iter().chain(endless).map(|failure| (failure, None)));
        let stops = self.hearsay.stops.iter();
        failures.extend(
            stops.filter_map(|stop| Some((self.diagnose(Some(stop), None, module)?, Some(stop)))),
        );
        if !failures.is_empty() {
            return failures;
        }

        let by_signature = || {
            let (kind, words) =
                known.iter().find_map(|(signature, words)| Some((signature.kind?, words)))?;
            let bare = unstated(Cause::Vanished { how: String::new() })?;
            Some(Failure {
                kind,
                signature: kind.name().into(),
                summary: format!("the text says: {words}"),
                ..bare
            })
        };
        let invalid_module = self.diagnose(None, None, module);
        Vec::from_iter(invalid_module.or_else(by_signature).map(|failure| (failure, None)))
    }

    fn diagnose(
        &self,
        stop: Option<&Stop>,
        invalid: Option<(&Timeline, usize)>,
        module: Option<&Pasted>,
    ) -> Option<Failure> {
        let is_livelock = stop.is_some_and(|stop| stop.cause == Cause::Livelock);
        let mut stop = stop.cloned();
        if let Some((translator, module)) =
            stop.as_mut().and_then(|stop| stop.translator.as_mut()).zip(module)
        {
            translator.words = module.checked.words.clone();
        }
        let mut failure = diagnose(&Case {
            modules: module.map_or(&[], |module| std::slice::from_ref(&module.checked)),
            assembly: module.map(|module| ("", &module.lines[..])),
            stop: stop.as_ref(),
            timeline: invalid
                .map(|(timeline, _)| timeline)
                .or(self.endless.filter(|_| is_livelock))
                .or(self.history),
            invalid_step: invalid.map(|(_, step)| step),
            is_hearsay: true,
            ..Case::default()
        })?;
        if invalid.is_some() && failure.stage.is_none() && failure.kind == Kind::NirValidation {
            failure.place = Some("in a dump that names no pass".into());
        }
        if failure.kind == Kind::SpirvInvalid {
            inference::producer(&mut failure, self.hearsay);
        } else {
            failure.set_blame(find_grounds(&failure, module));
        }
        if failure.kind == Kind::NirValidation
            && failure.stage.as_ref().is_some_and(|stage| !stage.ends_with("_to_nir"))
        {
            failure.notes.push(
                "the pass named is where the fault was noticed; code before it that Mesa does not \
                 validate may have made it"
                    .into(),
            );
        }
        Some(failure)
    }

    fn infer(
        &self,
        failure: &mut Failure,
        module: Option<&Pasted>,
        known: &[(&Signature, String)],
    ) {
        // With several failures in the text, a signature goes with the one that says its words.
        let is_alone = self.hearsay.stops.len() <= 1;
        let said = format!("{} {}", failure.summary, failure.notes.join(" "));
        for (signature, _) in known.iter().filter(|(_, words)| is_alone || said.contains(words)) {
            failure.notes.push(format!("inferred from a known signature: {}", signature.meaning));
            if let Some(blame) = signature.blame.filter(|_| failure.blame == Blame::Unknown) {
                failure.set_blame(Grounds::KnownSignature(blame));
            }
            if let Some(module) =
                module.filter(|_| !signature.suspects.is_empty() && failure.findings.is_empty())
            {
                inference::from_suspects(
                    failure,
                    signature,
                    &module.listing(),
                    &self.hearsay.tables,
                );
            }
        }
        inference::from_commits(failure, self.hearsay);
        inference::unrelated(
            failure,
            self.hearsay,
            &module.map(Pasted::entry_points).unwrap_or_default(),
        );
    }

    fn way_to_module(&self) -> String {
        format!(
            "MESA_SPIRV_FAIL_DUMP_PATH=. APP ; nirscope explain --spirv fail-0.spirv {}",
            self.input
        )
    }

    /// On the release that the text names, if we can probe that.
    fn way_to_live_run(&self) -> String {
        let versions = self
            .hearsay
            .text
            .split("Mesa ")
            .skip(1)
            .filter_map(|rest| rest.split([' ', '-', ',', ')']).next());
        let is_release = |version: &&str| {
            let numbers =
                Vec::from_iter(version.split('.').map(|number| number.parse::<u8>().ok()));
            matches!(numbers[..], [Some(24..), Some(_), Some(_)])
        };
        let version = { versions }.find(is_release).unwrap_or(crate::TESTED_MESA);
        format!("nirscope driver build {version} && nirscope run --driver {version} -- APP")
    }

    /// What kept a text with no failure in it from being checked.
    fn add_gaps(&self, report: &mut Report, module: Option<&Pasted>) {
        let hearsay = self.hearsay;
        if !report.failures.is_empty() {
            return;
        }
        if hearsay.fragments > 0 {
            report.incomplete.push(format!(
                "{} of the NIR dumps lack lines, and could be checked only in part",
                hearsay.fragments
            ));
        }
        if let Some(module) = module {
            let unchecked = module.checked.unchecked();
            report
                .incomplete
                .extend(unchecked.map(|why| format!("the SPIR-V could not be validated: {why}")));
            report.notes.extend(module.is_valid().then(|| "the SPIR-V module is valid".into()));
        }
        let has_other_parts = !hearsay.test_kernels.is_empty()
            || hearsay.has_machine_code
            || !hearsay.commits.is_empty();
        if has_other_parts && hearsay.snapshots == 0 && module.is_none() {
            report.incomplete.push(
                "the text has a test, machine code or commits, but no message from a driver".into(),
            );
        }
        if !hearsay.unknown_operations.is_empty() {
            report.notes.push(format!(
                "the operands of these operations were not checked: {}",
                hearsay.unknown_operations.join(", ")
            ));
        }
        report.next.extend((!report.incomplete.is_empty()).then(|| self.way_to_live_run()));
    }
}

fn find_grounds(failure: &Failure, module: Option<&Pasted>) -> Grounds {
    let is_driver_ir = matches!(failure.kind, Kind::NirValidation | Kind::Hang)
        && failure.stage.as_deref().is_some_and(|stage| stage != crate::stage::SPIRV_TO_NIR);
    let is_unsupported =
        failure.kind == Kind::SpirvParse && failure.summary.to_lowercase().contains("unsupported");
    match module.filter(|module| module.is_valid()) {
        Some(_) if is_unsupported => Grounds::PastedUnsupportedModule,
        Some(module) => Grounds::PastedValidModule { is_certain: module.is_certain },
        None if is_driver_ir => Grounds::PastedDriverIr,
        None if failure.kind == Kind::SpirvParse => Grounds::PastedWithoutModule,
        None => Grounds::PastedWithoutInput,
    }
}
