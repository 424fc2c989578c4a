//! Recorded edges against the structure that implies them.

use super::{Check, Part, components};
use crate::{BlockId, Dominance, Flow, InstrId, Jump, Op, Rule, Site};

impl Check<'_> {
    pub(super) fn control_flow(&mut self, dominance: &Dominance) {
        let body = self.body;
        for block in body.block_ids() {
            self.jump_position(block);
        }
        match body.implied_successors() {
            Some(implied) => {
                body.block_ids().zip(implied).for_each(|(block, to)| self.successors(block, to));
            }
            None => {
                let message = "blocks do not alternate with ifs and loops".into();
                self.report(Rule::ControlFlow, Site::Function(self.function), message).expected(
                    "a block before, after and inside each",
                    "one missing, or two in a row",
                );
            }
        }
        self.predecessors();
        if !body.structured {
            self.check_unstructured();
        } else if self.has_mesa_25_checks() {
            self.check_loops();
        }
        for flow in &body.flow {
            if let Flow::If { condition, after } = *flow {
                self.if_condition(condition, after);
            }
        }
        if body.metadata.dominance {
            self.stored_dominators(dominance);
        }
    }

    fn check_unstructured(&mut self) {
        let (body, function) = (self.body, self.function);
        if body.flow.iter().any(|flow| !matches!(flow, Flow::Block(_))) {
            let message = "an unstructured function has an if or a loop".into();
            self.report(Rule::ControlFlow, Site::Function(function), message)
                .expected("only blocks", "an if or a loop");
            return;
        }
        if !body[BlockId(0)].predecessors.is_empty() {
            let actual = body.block_list(body[BlockId(0)].predecessors.iter().copied());
            let message = format!("the start block is entered from {actual}");
            self.report(Rule::ControlFlow, Site::Block(function, BlockId(0)), message)
                .expected("no predecessor", actual);
        }
        for block in body.block_ids() {
            if let [Some(first), Some(second)] = body[block].successors
                && first == second
            {
                let [here, there] = [block, first].map(|block| body.block_name(block));
                let message = format!("both successors of {here} are {there}");
                self.report(Rule::ControlFlow, Site::Block(function, block), message)
                    .expected("two different successors", there);
            }
        }
        // Text of an unknown version may predate this order.
        if self.verifier.has_mesa_25_checks && self.verifier.tables.get_version().is_some() {
            self.check_block_order();
        }
    }

    fn jump_position(&mut self, block: BlockId) {
        let body = self.body;
        for id in body.instr_ids(block) {
            let Op::Jump(jump) = body[id].op else { continue };
            if id.0 + 1 != body[block].instrs.end {
                let here = body.block_name(block);
                let message = format!("{} is not the last instruction of {here}", self.op_name(id));
                self.report_instr(Rule::ControlFlow, id, message)
                    .expected("a jump last in its block", "instructions after it");
            }
            if let Jump::GotoIf(..) = jump {
                self.expect_components(id, Part::Operand(0), 1, "");
            }
        }
    }

    fn successors(&mut self, block: BlockId, implied: [Option<BlockId>; 2]) {
        let recorded = self.body[block].successors;
        let site = Site::Block(self.function, block);
        if implied[0].is_none() && block != self.body.end_block() {
            let here = self.body.block_name(block);
            let message = format!("{here} ends in a way that leads nowhere");
            self.report(Rule::ControlFlow, site, message)
                .expected("a jump that is legal here", "none, or one without a target");
        } else if implied != recorded {
            let [expected, actual] =
                [implied, recorded].map(|to| self.body.block_list(to.into_iter().flatten()));
            let here = self.body.block_name(block);
            let message = format!("{here} leads to {expected}, but its successors say {actual}");
            self.report(Rule::ControlFlow, site, message).expected(expected, actual);
        }
    }

    fn predecessors(&mut self) {
        let body = self.body;
        let mut incoming = vec![0; body.blocks.len()];
        for [first, second] in body.blocks.iter().map(|block| block.successors) {
            for to in [first, second.filter(|_| second != first)].into_iter().flatten() {
                incoming[to.index()] += 1;
            }
        }
        for block in body.block_ids() {
            let recorded = &body[block].predecessors;
            let leads_here = |from: &BlockId| body[*from].successors.contains(&Some(block));
            let has_duplicate = recorded.windows(2).any(|pair| pair[0] == pair[1]);
            if recorded.len() != incoming[block.index()]
                || has_duplicate
                || !recorded.iter().all(leads_here)
            {
                let here = body.block_name(block);
                let expected = self.body.block_list(body.block_ids().filter(leads_here));
                let actual = self.body.block_list(recorded.iter().copied());
                let message =
                    format!("{here} is entered from {expected}, but its predecessors say {actual}");
                self.report(Rule::ControlFlow, Site::Block(self.function, block), message)
                    .expected(expected, actual);
            }
        }
    }

    fn if_condition(&mut self, condition: InstrId, after: BlockId) {
        let (expected, actual) = match self.body.shape(condition) {
            Some(shape) if shape.components != 1 => (components(1), components(shape.components)),
            _ if matches!(self.body[condition].op, Op::Deref(_)) => {
                ("a value".into(), "a deref".into())
            }
            _ => return,
        };
        let name = self.body.value_name(condition);
        let message =
            format!("the condition of `if {name}` has {actual}, but must have {expected}");
        self.report(Rule::IfCondition, Site::If(self.function, after), message)
            .expected(expected, actual)
            .value(condition)
            .operand = Some(0);
    }

    fn stored_dominators(&mut self, dominance: &Dominance) {
        for block in self.body.block_ids().filter(|&block| block != self.body.end_block()) {
            let stored = self.body[block].stored_dominator;
            let real = dominance.immediate_dominator(block);
            if real.is_some() && stored != real {
                let here = self.body.block_name(block);
                let (expected, actual) = (self.body.block_list(real), self.body.block_list(stored));
                let message = format!(
                    "dominance is marked valid, but {here}'s immediate dominator is {expected} \
                     and the metadata says {actual}"
                );
                self.report(Rule::Metadata, Site::Block(self.function, block), message)
                    .expected(expected, actual);
            }
        }
    }
}
