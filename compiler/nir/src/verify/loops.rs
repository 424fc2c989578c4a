//! Continue constructs, and the shape of unstructured control flow.

use super::Check;
use crate::{BlockId, Flow, InstrId, Jump, Rule, Site};

/// A loop that encloses the block being checked.
#[derive(Default)]
struct OpenLoop {
    in_continue_construct: bool,
    first_continue: Option<InstrId>,
}

impl Check<'_> {
    pub(super) fn check_loops(&mut self) {
        let (body, is_mesa_26) = (self.body, self.verifier.has_mesa_26_checks);
        let mut loops = Vec::new();
        for (index, &flow) in body.flow.iter().enumerate() {
            match (flow, loops.last_mut()) {
                (Flow::Loop, _) => {
                    loops.push(OpenLoop::default());
                    if is_mesa_26 && let Some(&Flow::Block(header)) = body.flow.get(index + 1) {
                        self.check_back_edges(header);
                    }
                }
                (Flow::Continue, Some(open)) => open.in_continue_construct = true,
                (Flow::EndLoop, Some(open)) => {
                    let is_illegal = is_mesa_26 && !open.in_continue_construct;
                    if let Some(id) = open.first_continue.filter(|_| is_illegal) {
                        let message = "continue is in a loop with no continue construct".into();
                        self.report_instr(Rule::ContinueConstruct, id, message)
                            .expected("a continue construct", "none");
                    }
                    loops.pop();
                }
                (Flow::Block(block), Some(open)) => {
                    let Some(jump) = body.jump(block) else { continue };
                    let id = InstrId(body[block].instrs.end - 1);
                    if open.in_continue_construct && jump != Jump::Break {
                        let name = self.op_name(id);
                        let message = format!("{name} is in a continue construct");
                        self.report_instr(Rule::ContinueConstruct, id, message)
                            .expected("no jump but break", name);
                    } else if jump == Jump::Continue {
                        open.first_continue.get_or_insert(id);
                    }
                }
                _ => {}
            }
        }
    }

    fn check_back_edges(&mut self, header: BlockId) {
        let predecessors = &self.body[header].predecessors;
        if predecessors.len() > 2 {
            let actual = self.body.block_list(predecessors.iter().copied());
            let name = self.body.block_name(header);
            let message = format!("loop header {name} is entered from {actual}");
            self.report(Rule::ContinueConstruct, Site::Block(self.function, header), message)
                .expected("the preheader and at most one back edge", actual);
        }
    }

    /// An unstructured function lists its blocks in reverse postorder, and all are reachable.
    pub(super) fn check_block_order(&mut self) {
        let body = self.body;
        let mut is_visited = vec![false; body.blocks.len()];
        is_visited[body.end_block().index()] = true;
        let mut remaining = body.end_block().0;
        // Each block on the search path, with the index of its next successor.
        let mut path = vec![(BlockId(0), 0)];
        is_visited[0] = true;
        while let Some((block, edge)) = path.last_mut().filter(|_| remaining > 0) {
            let block = *block;
            let Some(&successor) = body[block].successors.get(*edge) else {
                remaining -= 1;
                if block.0 != remaining {
                    let name = body.block_name(block);
                    let message = format!(
                        "{name} is at index {} of an unstructured function, but reverse postorder \
                         puts it at {remaining}",
                        block.0
                    );
                    self.report(Rule::BlockOrder, Site::Block(self.function, block), message)
                        .expected(remaining, block.0);
                    return;
                }
                path.pop();
                continue;
            };
            *edge += 1;
            if let Some(next) = successor
                && !std::mem::replace(&mut is_visited[next.index()], true)
            {
                path.push((next, 0));
            }
        }
    }
}
