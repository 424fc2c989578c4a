//! A function's control-flow graph, and why a definition does or does not dominate a use.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use nirscope_diagnosis::counted;
use nirscope_nir::{BlockId, Body, Dominance, FunctionId, Role, Site, Use, Value};
use serde::Serialize;

use crate::{Code, Text, Tone};

/// Edges that would need more are only listed.
const MAX_LANES: usize = 12;

/// Each block has two rows: edges arrive at the first and leave from the second.
#[derive(Serialize)]
pub struct Graph {
    pub function: String,
    /// In sentences.
    pub explanation: Vec<Text>,
    /// The blocks of a way to the use that avoids the definition.
    pub bypass: Vec<String>,
    pub blocks: Vec<Node>,
    /// The row of the block that the explanation is about.
    #[serde(skip)]
    pub focus: usize,
    #[serde(skip)]
    id: FunctionId,
    /// Innermost first, each by its buses' first rows.
    #[serde(skip)]
    lanes: Vec<BTreeMap<usize, Bus>>,
    #[serde(skip)]
    path: Vec<(BlockId, BlockId)>,
}

#[derive(Serialize)]
pub struct Node {
    pub name: String,
    pub instructions: usize,
    pub successors: Vec<String>,
    pub dominator: Option<String>,
    /// `defines %5`.
    pub role: Option<String>,
    #[serde(skip)]
    falls_through: bool,
}

/// All the edges that jump to one block from one side of it.
struct Bus {
    rows: RangeInclusive<usize>,
    sources: Vec<BlockId>,
    target: BlockId,
}

impl Code {
    /// The graph around a site. It explains the use of `operand`, or else one that is at fault.
    pub fn graph(&self, site: Site, operand: Option<usize>) -> Option<Graph> {
        let first = || {
            self.shader
                .bodies()
                .max_by_key(|&(id, _)| self.shader[id].is_entrypoint)
                .map(|(id, _)| id)
        };
        let id = site.function().filter(|&id| self.shader[id].body.is_some()).or_else(first)?;
        let body = self.shader.body(id);
        let dominance = Dominance::new(body);
        let node = |block: BlockId| Node {
            name: body.block_name(block),
            instructions: body[block].instrs.len(),
            successors: body[block]
                .successors
                .iter()
                .flatten()
                .map(|&next| body.block_name(next))
                .collect(),
            dominator: dominance.immediate_dominator(block).map(|above| body.block_name(above)),
            role: None,
            falls_through: body[block].successors.contains(&Some(BlockId(block.0 + 1))),
        };
        let mut graph = Graph {
            function: self.shader[id].name.clone(),
            explanation: Vec::new(),
            bypass: Vec::new(),
            blocks: body.block_ids().map(node).collect(),
            focus: 2 * body
                .block_at(site)
                .filter(|_| site.function() == Some(id))
                .map_or(0, BlockId::index),
            id,
            lanes: lanes(body),
            path: Vec::new(),
        };
        let marked = self
            .points
            .iter()
            .find(|point| point.primary && point.site() == site)
            .and_then(|point| point.operand);
        if let Some(operand) = operand.or(marked)
            && let Some(&value) = self.shader.operands(site).get(operand)
        {
            graph.explain(body, &dominance, Use { site, operand }, value);
        }
        Some(graph)
    }
}

impl Graph {
    pub fn row_count(&self) -> usize {
        2 * self.blocks.len() - 1
    }

    pub fn site(&self, row: usize) -> Site {
        Site::Block(self.id, BlockId::new(row / 2))
    }

    pub fn line(&self, row: usize) -> Text {
        let (block, is_node) = (BlockId::new(row / 2), row.is_multiple_of(2));
        let node = &self.blocks[block.index()];
        let tone = |is_on_path: bool| if is_on_path { Tone::Fault } else { Tone::Dim };
        // The tone of the horizontal line, once one has begun.
        let mut across = None;
        let mut text = Text::default();
        for lane in self.lanes.iter().rev() {
            let bus = lane
                .range(..=row)
                .next_back()
                .map(|(_, bus)| bus)
                .filter(|bus| bus.rows.contains(&row));
            let Some(bus) = bus else {
                text = text
                    .then(across.unwrap_or_default(), if across.is_some() { "──" } else { "  " });
                continue;
            };
            let taken =
                self.path.iter().find(|(from, to)| *to == bus.target && bus.sources.contains(from));
            let is_taken = taken.is_some_and(|&(from, to)| span(from, to).contains(&row));
            let joins = if is_node { bus.target == block } else { bus.sources.contains(&block) };
            let corner =
                match (joins, row == *bus.rows.start(), row == *bus.rows.end(), across.is_some()) {
                    (false, ..) => "│",
                    (true, true, _, false) => "╭",
                    (true, true, _, true) => "┬",
                    (true, _, true, false) => "╰",
                    (true, _, true, true) => "┴",
                    (true, .., false) => "├",
                    (true, .., true) => "┼",
                };
            if joins && across != Some(Tone::Fault) {
                across = Some(tone(taken.is_some_and(|&(from, _)| is_node || from == block)));
            }
            text = text
                .then(tone(is_taken), corner)
                .then(across.unwrap_or_default(), if across.is_some() { "─" } else { " " });
        }
        let falls = tone(self.path.contains(&(block, BlockId(block.0 + 1))));
        match (is_node, across, node.falls_through) {
            (true, ..) => text
                .then(across.unwrap_or_default(), if across.is_some() { "▶ " } else { "  " })
                .join(&self.label(node)),
            (false, Some(across), true) => text.then(across, "──").then(falls, "┤"),
            (false, Some(across), false) => text.then(across, "──╯"),
            (false, None, true) => text.then(falls, "  │"),
            (false, None, false) => text,
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = Text> {
        self.explanation.iter().cloned().chain((0..self.row_count()).map(|row| self.line(row)))
    }

    fn label(&self, node: &Node) -> Text {
        let tone = if self.bypass.contains(&node.name) { Tone::Fault } else { Tone::Strong };
        let role = node.role.as_ref().map(|role| format!("{role}  ")).unwrap_or_default();
        let onward = if node.successors.is_empty() {
            "the end".into()
        } else {
            format!("to {}", node.successors.join(", "))
        };
        let facts = format!("{}, {onward}", counted(node.instructions, "instruction"));
        Text::new(tone, format!("{:5}", node.name)).then(Tone::Hint, role).then(Tone::Dim, facts)
    }

    fn explain(
        &mut self,
        body: &Body,
        dominance: &Dominance,
        Use { site, operand }: Use,
        value: Value,
    ) {
        let name = body.value_name(value.1);
        // A phi reads its source at the end of the block that it comes from.
        let role =
            site.value().and_then(|(_, user)| Some(body.srcs(&body[user]).get(operand)?.role));
        let used = if let Some(Role::Phi(from)) = role { from } else { body.block_at(site) };
        let (Some(defined), Some(used)) = (body.block_of(value.1), used) else {
            return self
                .explanation
                .push(Text::new(Tone::Fault, format!("{name} or its user is in no block.")));
        };
        self.blocks[used.index()].role = Some(format!("uses {name}"));
        self.blocks[defined.index()].role =
            Some(format!("defines {}{name}", if defined == used { "and uses " } else { "" }));
        self.focus = 2 * used.index();
        let (here, there) = (body.block_name(defined), body.block_name(used));
        let is_early = defined == used
            && !matches!(role, Some(Role::Phi(_)))
            && site.value().is_some_and(|user| user <= value);
        let sentences = if is_early {
            vec![(Tone::Fault, format!("{name} is used in {here} before it is defined there."))]
        } else if dominance.dominates(defined, used) {
            vec![(
                Tone::Plain,
                format!("{name} dominates this use: every path to {there} goes through {here}."),
            )]
        } else {
            let path = dominance.path_around(body, defined, used);
            self.path = path.array_windows().map(|&[from, to]| (from, to)).collect();
            self.bypass = path.iter().map(|&block| body.block_name(block)).collect();
            vec![
                (Tone::Fault, format!("{name} does not dominate its use in {there}.")),
                (
                    Tone::Plain,
                    format!(
                        "The path {} avoids {here}, where it is defined.",
                        self.bypass.join(" → ")
                    ),
                ),
            ]
        };
        self.explanation
            .extend(sentences.into_iter().map(|(tone, sentence)| Text::new(tone, sentence)));
    }
}

/// The rows that an edge runs through.
fn span(from: BlockId, to: BlockId) -> RangeInclusive<usize> {
    let (leaves, arrives) = (2 * from.index() + 1, 2 * to.index());
    leaves.min(arrives)..=leaves.max(arrives)
}

/// Short jumps get the inner lanes, so that nested ones do not cross.
fn lanes(body: &Body) -> Vec<BTreeMap<usize, Bus>> {
    let mut buses = BTreeMap::<(BlockId, bool), Bus>::new();
    for from in body.block_ids() {
        for target in body[from].successors.into_iter().flatten().filter(|to| to.0 != from.0 + 1) {
            let rows = span(from, target);
            let bus = buses.entry((target, target <= from)).or_insert(Bus {
                rows: rows.clone(),
                sources: Vec::new(),
                target,
            });
            bus.rows = *bus.rows.start().min(rows.start())..=*bus.rows.end().max(rows.end());
            bus.sources.push(from);
        }
    }
    let mut buses = Vec::from_iter(buses.into_values());
    buses.sort_by_key(|bus| bus.rows.end() - bus.rows.start());
    let mut lanes: Vec<BTreeMap<usize, Bus>> = Vec::new();
    for bus in buses {
        let is_free = |lane: &BTreeMap<usize, Bus>| {
            lane.range(..=*bus.rows.end())
                .next_back()
                .is_none_or(|(_, other)| other.rows.end() < bus.rows.start())
        };
        let free = lanes.iter().position(is_free).unwrap_or(lanes.len());
        if free < MAX_LANES {
            lanes.resize_with(lanes.len().max(free + 1), BTreeMap::new);
            lanes[free].insert(*bus.rows.start(), bus);
        }
    }
    lanes
}
