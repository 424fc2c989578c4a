//! Checks a shader and gathers every broken rule.
//!
//! - `ssa`: each use is dominated by its definition; numbers are unique; phis match the
//!   predecessors.
//! - `flow`: recorded edges agree with the structure and the jumps; `if` conditions; stored
//!   dominators.
//! - `loops`: continue constructs; the order of unstructured blocks.
//! - `alu`: component counts, bit sizes, swizzles and float controls against the driver's opcode
//!   table; constants.
//! - `variable`, `deref`: the types and modes of variables and of each link in a deref chain.
//! - `intrinsic`, `tex`: operand and result shapes, alignments, write masks; calls.
//! - `indices`, `io`, `image`: the constant indices of particular intrinsics.
//!
//! Use lists, back pointers, most metadata and the shader's info exist only in memory. The memory
//! reader checks them as it goes, and its findings come first in ours. `docs/verifier.md` lists
//! the rules.

mod alu;
mod deref;
mod flow;
mod image;
mod indices;
mod intrinsic;
mod io;
mod loops;
mod ssa;
mod tex;
mod variable;

use crate::{
    Body, Dominance, Finding, FunctionId, InstrId, Op, Rule, Shader, Shape, Site, Tables, Trust,
    Version,
};

pub struct Verifier<'a> {
    tables: &'a Tables,
    modes: deref::Modes,
    /// Mesa adds checks over time, and an older driver may produce what a newer one refuses.
    has_mesa_25_checks: bool,
    has_mesa_26_checks: bool,
    /// For the few checks that were relaxed later.
    is_mesa_25_0: bool,
}

impl<'a> Verifier<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        Self {
            tables,
            modes: deref::Modes::new(tables),
            has_mesa_25_checks: tables.has_checks_of(Version::MESA_25_0),
            has_mesa_26_checks: tables.has_checks_of(Version::MESA_26_3),
            is_mesa_25_0: tables.get_version() == Some(Version::MESA_25_0),
        }
    }

    fn has_mesa_25_checks(&self, shader: &Shader) -> bool {
        self.has_mesa_25_checks && !shader.bodies().any(|(_, body)| body.is_legacy())
    }

    pub fn verify(&self, shader: &Shader) -> Vec<Finding> {
        let mut findings = shader.defects.clone();
        self.check_variables(shader, &mut findings);
        for (function, body) in shader.bodies() {
            // A body that could only be read in part would seem to break every other rule too.
            let cut_short = |defect: &Finding| {
                defect.rule == Rule::CorruptMemory && defect.site.function() == Some(function)
            };
            if shader.defects.iter().any(cut_short) {
                continue;
            }
            let mut own = Vec::new();
            let mut check = Check { verifier: self, shader, function, body, findings: &mut own };
            let dominance = Dominance::new(body);
            check.control_flow(&dominance);
            check.ssa(&dominance);
            (0..body.attached().len()).for_each(|id| check.instr(InstrId::new(id)));
            findings.extend(sure(own, body));
        }
        findings
    }

    /// Checks one instruction on its own, such as one that is still being built.
    pub fn verify_instr(&self, shader: &Shader, function: FunctionId, id: InstrId) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(body) = &shader[function].body {
            Check { verifier: self, shader, function, body, findings: &mut findings }.instr(id);
        }
        findings
    }

    /// Holds only straight after a `NIR_PASS` that reported progress.
    pub fn verify_metadata_reset(shader: &Shader) -> Vec<Finding> {
        let stale = shader.bodies().filter(|(_, body)| body.metadata.not_properly_reset);
        stale
            .map(|(id, _)| {
                let message = format!(
                    "the metadata of function {} is stale: the pass made progress, but neither \
                     preserved nor invalidated it",
                    shader[id].name
                );
                let mut finding = Finding::new(Rule::Metadata, Site::Function(id), message);
                finding.expected("nir_metadata_not_properly_reset cleared", "still set");
                finding
            })
            .collect()
    }
}

struct Check<'a> {
    verifier: &'a Verifier<'a>,
    shader: &'a Shader,
    function: FunctionId,
    body: &'a Body,
    findings: &'a mut Vec<Finding>,
}

/// The part of an instruction that a rule is about.
#[derive(Clone, Copy)]
enum Part {
    Result,
    Operand(usize),
}

impl Check<'_> {
    fn has_mesa_25_checks(&self) -> bool {
        self.verifier.has_mesa_25_checks && !self.body.is_legacy()
    }

    fn instr(&mut self, id: InstrId) {
        let instr = &self.body[id];
        if let Some(shape) = self.body.shape(id) {
            self.legal_shape(id, shape);
        }
        match &instr.op {
            Op::Alu { opcode, flags } => self.alu(id, *opcode, *flags),
            Op::Deref(deref) => self.deref(id, deref),
            Op::Call { callee, indirect } => self.call(id, *callee, *indirect),
            Op::Tex(tex) => self.tex(id, tex),
            Op::Intrinsic { opcode, components } => self.intrinsic(id, *opcode, *components),
            Op::Const => self.constant(id),
            Op::Phi => {
                self.phi_shapes(id);
                self.check_phi_derefs(id);
            }
            Op::Jump(_) | Op::Undef | Op::Other(_) | Op::Missing => {}
        }
    }

    fn legal_shape(&mut self, id: InstrId, shape: Shape) {
        if !matches!(shape.components, 1..=5 | 8 | 16) {
            let actual = components(shape.components);
            self.mismatch(
                Rule::Components,
                id,
                Part::Result,
                "1 to 5, 8 or 16 components",
                actual,
                "",
            );
        }
        if !matches!(shape.bits, 1 | 8 | 16 | 32 | 64) {
            self.mismatch(Rule::BitSize, id, Part::Result, bit_sizes(0x79), bits(shape.bits), "");
        }
    }

    fn value(&self, id: InstrId, part: Part) -> Option<InstrId> {
        match part {
            Part::Result => Some(id),
            Part::Operand(operand) => Some(self.body.srcs(&self.body[id]).get(operand)?.value),
        }
    }

    fn shape(&self, id: InstrId, part: Part) -> Option<Shape> {
        self.body.shape(self.value(id, part)?)
    }

    fn expect_components(&mut self, id: InstrId, part: Part, count: u8, why: &str) {
        if let Some(shape) = self.shape(id, part).filter(|shape| shape.components != count) {
            let actual = components(shape.components);
            self.mismatch(Rule::Components, id, part, components(count), actual, why);
        }
    }

    /// `allowed` is the legal sizes, or-ed together.
    fn expect_bits(&mut self, id: InstrId, part: Part, allowed: u8, why: &str) {
        if let Some(shape) = self.shape(id, part).filter(|shape| shape.bits & allowed == 0) {
            self.mismatch(Rule::BitSize, id, part, bit_sizes(allowed), bits(shape.bits), why);
        }
    }

    fn expect_shape(&mut self, id: InstrId, part: Part, shape: Shape, why: &str) {
        self.expect_components(id, part, shape.components, why);
        self.expect_bits(id, part, shape.bits, why);
    }

    /// Reports "operand 1 of iadd, %5, has `actual`, but must have `expected` `why`".
    #[cold]
    fn mismatch(
        &mut self,
        rule: Rule,
        id: InstrId,
        part: Part,
        expected: impl std::fmt::Display,
        actual: impl std::fmt::Display,
        why: &str,
    ) -> &mut Finding {
        let separator = if why.is_empty() { "" } else { " " };
        let predicate = format!("has {actual}, but must have {expected}{separator}{why}");
        self.report_part(rule, id, part, &predicate).expected(expected, actual)
    }

    /// Reports "operand 1 of iadd, %5, `predicate`".
    #[cold]
    fn report_part(
        &mut self,
        rule: Rule,
        id: InstrId,
        part: Part,
        predicate: &str,
    ) -> &mut Finding {
        let value = self.value(id, part);
        let name = value.map_or_else(|| "%?".into(), |value| self.body.value_name(value));
        let op = self.op_name(id);
        let (message, operand) = match part {
            Part::Result => (format!("the result of {op}, {name}, {predicate}"), None),
            Part::Operand(n) => (format!("operand {n} of {op}, {name}, {predicate}"), Some(n)),
        };
        let finding = self.report(rule, Site::Instr(self.function, id), message);
        finding.operand = operand;
        finding.values.extend(value);
        finding
    }

    #[cold]
    fn report_instr(&mut self, rule: Rule, id: InstrId, message: String) -> &mut Finding {
        let defines = self.body[id].def.map(|_| id);
        let finding = self.report(rule, Site::Instr(self.function, id), message);
        finding.values.extend(defines);
        finding
    }

    #[cold]
    fn report(&mut self, rule: Rule, site: Site, message: String) -> &mut Finding {
        let position = self.findings.len();
        self.findings.push(Finding::new(rule, site, message));
        &mut self.findings[position]
    }

    fn op_name(&self, id: InstrId) -> String {
        crate::print::op_name(self.verifier.tables, &self.body[id].op).into_owned()
    }
}

fn components(count: u8) -> String {
    format!("{count} component{}", if count == 1 { "" } else { "s" })
}

fn bits(count: u8) -> String {
    format!("{count} bit{}", if count == 1 { "" } else { "s" })
}

fn bit_sizes(allowed: u8) -> String {
    let sizes: Vec<u8> = (0..8).map(|bit| 1 << bit).filter(|size| allowed & size != 0).collect();
    match sizes.as_slice() {
        [] => bits(0),
        [only] => bits(*only),
        [first @ .., last] => {
            let first: Vec<String> = first.iter().map(u8::to_string).collect();
            format!("{} or {last} bits", first.join(", "))
        }
    }
}

/// Leaves out what could be due to a text's missing lines, or to its last line being cut short.
fn sure(mut findings: Vec<Finding>, body: &Body) -> Vec<Finding> {
    let trust = body.get_trust();
    if trust == Trust::Whole {
        return findings;
    }
    // Lines from before and after a pass, pasted together, give one number to two values.
    let is_mixed = findings.iter().any(|finding| finding.rule == Rule::DuplicateValue);
    findings.retain(|finding| match (finding.rule, finding.site) {
        _ if is_mixed => false,
        (_, Site::Instr(_, instr)) if instr.index() + 1 == body.attached().len() => false,
        (Rule::UndefinedValue | Rule::ControlFlow | Rule::PhiSources | Rule::PhiPosition, _) => {
            false
        }
        (Rule::BlockOrder | Rule::ContinueConstruct, _) => false,
        (Rule::Dominance, _) => trust == Trust::Partial,
        _ => true,
    });
    findings
}
