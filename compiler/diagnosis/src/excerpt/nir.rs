//! The NIR around a finding, and the same lines before the pass ran.

use std::collections::BTreeSet;

use nirscope_nir::print::{Line, Printer};
use nirscope_nir::{self as nir, Body, FunctionId, Identity, InstrId, Op, Rule, Shader, Site};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Excerpt, ExcerptLine, Finding, Point};

/// Findings after these are listed, but not drawn.
pub const MAX_POINTS: usize = 3;
const MAX_REPLACED: usize = 6;

/// Findings after these are not marked in a whole shader either.
const MAX_MARKED: usize = 64;

pub fn describe(printer: Printer, finding: &nir::Finding) -> Finding {
    let function = finding.site.function().map(|function| &printer.shader[function]);
    let body = function.and_then(|function| function.body.as_ref());
    let block = body.and_then(|body| body.block_at(finding.site));
    Finding {
        rule: finding.rule.name().into(),
        message: finding.message.clone(),
        instruction: printer.line(finding.site).text.trim_end_matches(" {").into(),
        values: body
            .iter()
            .flat_map(|body| finding.values.iter().map(|&value| body.value_name(value)))
            .collect(),
        expected: finding.expected.clone(),
        actual: finding.actual.clone(),
        function: function.map(|function| function.name.clone()),
        block: body.zip(block).map(|(body, block)| body.block_name(block)),
        operand: finding.operand,
    }
}

pub struct Shown<'a> {
    printer: Printer<'a>,
    /// Where the faults are.
    points: Vec<Site>,
    /// What else it takes to understand them.
    context: Vec<Site>,
    pub marks: Vec<Point>,
    /// Which blocks things are in matters.
    with_structure: bool,
}

/// Where each finding is to be marked, with what explains it.
pub fn points(printer: Printer, findings: &[nir::Finding]) -> Vec<Point> {
    let own = |finding| {
        let mut shown = Shown::new(printer);
        shown.finding(finding);
        shown.marks
    };
    findings.iter().take(MAX_MARKED).flat_map(own).collect()
}

impl<'a> Shown<'a> {
    pub fn new(printer: Printer<'a>) -> Self {
        Self {
            printer,
            points: Vec::new(),
            context: Vec::new(),
            marks: Vec::new(),
            with_structure: false,
        }
    }

    pub fn finding(&mut self, finding: &nir::Finding) {
        let label = match finding.rule {
            Rule::Dominance => format!("used here, but {}", finding.actual),
            Rule::UndefinedValue | Rule::UseList | Rule::CorruptMemory => finding.actual.clone(),
            Rule::Metadata if matches!(finding.site, Site::Function(_)) => {
                "still marked nir_metadata_not_properly_reset".into()
            }
            _ => format!("expected {}, found {}", finding.expected, finding.actual),
        };
        if !self.add(finding.site, finding.operand, label) {
            return;
        }
        self.with_structure |= matches!(
            finding.rule,
            Rule::Dominance | Rule::PhiSources | Rule::ControlFlow | Rule::BlockPointer
        );
        let Some((function, body)) = body_of(self.printer.shader, finding.site) else { return };
        for &value in
            finding.values.iter().filter(|&&value| Site::Instr(function, value) != finding.site)
        {
            let label = match (finding.rule, body.block_of(value), body.shape(value)) {
                (Rule::Dominance, Some(block), _) => {
                    format!("defined here, in {}", body.block_name(block))
                }
                (
                    Rule::BitSize | Rule::Components | Rule::Swizzle | Rule::IfCondition,
                    _,
                    Some(shape),
                ) => shape.to_string(),
                _ => String::new(),
            };
            self.aside(Site::Instr(function, value), &label);
        }
    }

    pub fn point(&mut self, site: Site, label: &str) {
        if self.add(site, None, label.into())
            && let (Site::Instr(_, instr), Some((function, body))) =
                (site, body_of(self.printer.shader, site))
        {
            let operands = body
                .srcs(&body[instr])
                .iter()
                .filter(|src| body[src.value].op != Op::Const)
                .take(MAX_POINTS);
            self.context.extend(operands.map(|src| Site::Instr(function, src.value)));
        }
    }

    /// Shows a line that explains the fault.
    pub fn aside(&mut self, site: Site, label: &str) {
        self.context.push(site);
        self.marks.extend((!label.is_empty()).then(|| Point::new(site, None, label.into(), false)));
    }

    pub fn excerpt(&self) -> Option<Excerpt> {
        let sites: Vec<Site> = self.points.iter().chain(&self.context).copied().collect();
        let lines = select(self.printer, &sites, self.with_structure, &self.marks);
        (!lines.is_empty()).then_some(Excerpt { title: None, lines })
    }

    /// The same instructions in an earlier snapshot; for those that are new, what they replaced.
    /// `None` if that would show nothing new.
    pub fn before(&self, earlier: &Shader, title: String) -> Option<Excerpt> {
        let identities = |shader: &'_ Shader| {
            let all = shader.bodies().flat_map(|(function, body)| {
                body.attached()
                    .iter()
                    .enumerate()
                    .map(move |(at, instr)| (instr.identity, (function, InstrId::new(at))))
            });
            all.collect::<FxHashMap<Identity, (FunctionId, InstrId)>>()
        };
        let then = identities(earlier);
        let now: FxHashSet<Identity> = identities(self.printer.shader).into_keys().collect();

        let mut sites = Vec::new();
        for &site in self.points.iter().chain(&self.context) {
            let Some((_, body)) = body_of(self.printer.shader, site) else { continue };
            let is_point = self.points.contains(&site);
            let (position, survivor) = match site {
                Site::Instr(_, instr) => (instr.index(), then.get(&body[instr].identity)),
                Site::If(_, block) | Site::Block(_, block) => {
                    (body[block].instrs.end as usize, None)
                }
                _ => continue,
            };
            if let Some(&(function, instr)) = survivor {
                sites.push(Site::Instr(function, instr));
                // Operands that have gone since are usually the whole story.
                let old = earlier[function]
                    .body
                    .iter()
                    .flat_map(|old| old.srcs(&old[instr]).iter().map(move |src| (old, src.value)));
                let gone =
                    old.filter(|(old, value)| is_point && !now.contains(&old[*value].identity));
                sites.extend(gone.map(|(_, value)| Site::Instr(function, value)));
            } else if is_point && position <= body.attached().len() {
                sites.extend(
                    replaced(body, position, site, earlier, &then, &now).unwrap_or_default(),
                );
            }
        }
        let printer = Printer { shader: earlier, tables: self.printer.tables };
        let lines = select(printer, &sites, self.with_structure, &[]);
        let texts =
            |lines: &[ExcerptLine]| lines.iter().map(|line| line.text.clone()).collect::<Vec<_>>();
        let is_news = !lines.is_empty()
            && self.excerpt().is_none_or(|after| texts(&after.lines) != texts(&lines));
        is_news.then_some(Excerpt { title: Some(title), lines })
    }

    fn add(&mut self, site: Site, operand: Option<usize>, label: String) -> bool {
        let has_room = self.marks.iter().filter(|mark| mark.primary).count() < MAX_POINTS;
        if has_room {
            self.points.push(site);
            self.marks.push(Point::new(site, operand, label, true));
        }
        has_room
    }
}

fn body_of(shader: &Shader, site: Site) -> Option<(FunctionId, &Body)> {
    Some((site.function()?, shader[site.function()?].body.as_ref()?))
}

/// What stood, before the pass, between the nearest instructions that it left alone.
fn replaced(
    body: &Body,
    position: usize,
    site: Site,
    earlier: &Shader,
    then: &FxHashMap<Identity, (FunctionId, InstrId)>,
    now: &FxHashSet<Identity>,
) -> Option<Vec<Site>> {
    let (above, below) = body.attached().split_at(position);
    let previous = above.iter().rev().find_map(|instr| then.get(&instr.identity));
    let next = below.iter().find_map(|instr| then.get(&instr.identity));
    let function = previous.or(next)?.0;
    let old = earlier[function].body.as_ref()?;
    let start = previous.map_or(0, |(_, instr)| instr.index() + 1);
    let end = next
        .filter(|(other, _)| *other == function)
        .map_or(old.attached().len(), |(_, instr)| instr.index())
        .max(start);

    if let Site::If(..) = site {
        let mut branches = old.flow.iter().filter_map(|flow| match *flow {
            nir::Flow::If { condition, after } => {
                (old[after].instrs.end as usize >= start).then_some((condition, after))
            }
            _ => None,
        });
        return branches.next().map(|(condition, after)| {
            vec![Site::Instr(function, condition), Site::If(function, after)]
        });
    }
    let gone: Vec<InstrId> = (start..end)
        .map(InstrId::new)
        .filter(|&instr| !now.contains(&old[instr].identity))
        .collect();
    // A pass mostly puts new instructions just ahead of one that does the same thing.
    let alike =
        |&instr: &InstrId| matches!(site, Site::Instr(_, new) if old[instr].op == body[new].op);
    let chosen: Vec<InstrId> =
        if gone.iter().any(alike) { gone.into_iter().filter(alike).collect() } else { gone };
    Some(chosen.into_iter().take(MAX_REPLACED).map(|instr| Site::Instr(function, instr)).collect())
}

/// The lines of these sites in order, with `...` for what is left out.
fn select(
    printer: Printer,
    sites: &[Site],
    with_structure: bool,
    marks: &[Point],
) -> Vec<ExcerptLine> {
    let mut out = Vec::new();
    let mut emit = |line: &Line, indent: usize| {
        let mut shown = ExcerptLine::new(format!("{:indent$}{}", "", line.text));
        for mark in marks.iter().filter(|mark| Some(mark.site()) == line.site) {
            let span =
                mark.operand.and_then(|operand| line.operands.get(operand)).or(line.def.as_ref());
            shown.mark(
                span.map(|span| span.start + indent..span.end + indent),
                &mark.label,
                mark.primary,
            );
        }
        out.push(shown);
    };
    let gap = Line { site: None, depth: 0, text: "...".into(), def: None, operands: Vec::new() };

    let sites: BTreeSet<Site> = sites.iter().copied().collect();
    let mut placed = BTreeSet::new();
    let in_bodies = sites.iter().filter(|site| !matches!(site, Site::Function(_)));
    for function in in_bodies.filter_map(|site| site.function()).collect::<BTreeSet<_>>() {
        let lines = printer.function(function);
        let mut chosen: BTreeSet<usize> = (0..lines.len())
            .filter(|&at| lines[at].site.is_some_and(|site| sites.contains(&site)))
            .collect();
        placed.extend(chosen.iter().filter_map(|&at| lines[at].site));
        if with_structure {
            chosen.extend(structure(&lines, &chosen));
        }
        let margin = chosen.iter().map(|&at| lines[at].depth).min().unwrap_or(0);
        let mut previous = None;
        for at in chosen {
            let indent = if with_structure { 4 * (lines[at].depth - margin).min(8) } else { 0 };
            if previous.replace(at).is_some_and(|previous| previous + 1 != at) && with_structure {
                emit(&gap, indent);
            }
            emit(&lines[at], indent);
        }
    }
    // Variables, declarations, and instructions that are in no block.
    for &site in sites.difference(&placed).filter(|&&site| site != Site::Shader) {
        emit(&printer.line(site), 0);
    }
    out
}

/// The header of each chosen line's block, and the `if`s and loops that hold some chosen lines but
/// not all.
fn structure(lines: &[Line], chosen: &BTreeSet<usize>) -> Vec<usize> {
    let mut added = Vec::new();
    let (first, last) = (chosen.first().copied().unwrap_or(0), chosen.last().copied().unwrap_or(0));
    let outermost = lines[first..=last].iter().map(|line| line.depth).min().unwrap_or(0);
    for &at in chosen {
        added.extend(
            lines[..=at].iter().rposition(|line| matches!(line.site, Some(Site::Block(..)))),
        );
        for depth in outermost..lines[at].depth {
            let is_edge = |line: &Line| line.depth == depth;
            let opener = lines[..at].iter().rposition(is_edge);
            added.extend(opener);
            let edges = (at..last).filter(|&edge| is_edge(&lines[edge]));
            added.extend(edges.take(2).take_while(|&edge| lines[edge].text.starts_with('}')));
            // An `else` needs its `if`.
            let is_else = |&opener: &usize| lines[opener].text.starts_with('}');
            added.extend(
                opener.filter(is_else).and_then(|opener| lines[..opener].iter().rposition(is_edge)),
            );
        }
    }
    added
}
