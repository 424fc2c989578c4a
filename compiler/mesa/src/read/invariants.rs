//! What Mesa validates and the model does not hold: back pointers, metadata and shader info.

use nirscope_nir::{BlockId, FunctionId, InstrId, Op, Rule, Site};

use super::body::BodyWalk;
use super::{Corrupt, List, Result, Walk};
use crate::Memory;

const MAX_SUBGROUP_SIZE: u64 = 128;

impl<M: Memory> Walk<'_, M> {
    pub(super) fn check_xfb_info(&mut self, shader: u64) -> Result<()> {
        let (fields, memory) = (&self.layout.xfb_info, self.memory);
        let info = self.layout.shader.transform_feedback.get(memory, shader)?;
        if info == 0 || !self.nir.has_mesa_25_checks {
            return Ok(());
        }
        let stage = self.shader.get_stage_name().unwrap_or("NONE").to_owned();
        if !matches!(stage.as_str(), "VERTEX" | "TESS_EVAL" | "GEOMETRY") {
            let message = format!("a {stage} shader has xfb_info");
            self.defect(Rule::ShaderInfo, Site::Shader, message)
                .expected("VERTEX, TESS_EVAL or GEOMETRY", stage);
        }
        for (name, field) in [
            ("buffers_written", fields.buffers_written),
            ("streams_written", fields.streams_written),
            ("output_count", fields.output_count),
        ] {
            if field.exists() && !field.flag(memory, info)? {
                let message = format!("the shader has xfb_info, but its {name} is 0");
                self.defect(Rule::ShaderInfo, Site::Shader, message).expected("not 0", 0);
            }
        }
        Ok(())
    }

    pub(super) fn check_subgroup_sizes(&mut self, shader: u64) -> Result<()> {
        let (fields, memory) = (&self.layout.shader, self.memory);
        if !self.nir.has_mesa_26_checks || !fields.max_subgroup_size.exists() {
            return Ok(());
        }
        let api = fields.api_subgroup_size.get(memory, shader)?;
        let min = fields.min_subgroup_size.get(memory, shader)?;
        let max = fields.max_subgroup_size.get(memory, shader)?;
        let is_valid = min.is_power_of_two()
            && max.is_power_of_two()
            && (min..=MAX_SUBGROUP_SIZE).contains(&max)
            && (api == 0 || api.is_power_of_two() && api >= max);
        if !is_valid {
            let actual = format!("min={min}, max={max}, api={api}");
            let message = format!("the shader has impossible subgroup sizes: {actual}");
            self.defect(Rule::ShaderInfo, Site::Shader, message).expected(
                "powers of two, with min <= max <= 128 and api 0 or at least max",
                actual,
            );
        }
        Ok(())
    }

    /// `function` and `body` are the addresses of a `nir_function` and of its `impl`.
    pub(super) fn check_function(
        &mut self,
        id: FunctionId,
        function: u64,
        body: u64,
    ) -> Result<()> {
        let (layout, memory) = (self.layout, self.memory);
        let preamble = layout.body.preamble.get(memory, body)?;
        let problem = if layout.body.function.pointer(memory, body)? != function {
            "an impl that points back to another function"
        } else if layout.cf_node.parent.pointer(memory, layout.body.cf_node.address(body))? != 0 {
            "an impl with a parent"
        } else if preamble != 0 && !self.shader[id].is_entrypoint {
            "a preamble, though it is not an entry point"
        } else if preamble != 0 && !layout.function.is_preamble.flag(memory, preamble)? {
            "a preamble that is not marked is_preamble"
        } else {
            return Ok(());
        };
        let message = format!("function {} has {problem}", self.shader[id].name);
        self.defect(Rule::Function, Site::Function(id), message)
            .expected("a well-formed function", problem);
        Ok(())
    }

    pub(super) fn check_back_pointers(&mut self, walk: &BodyWalk, body: u64) -> Result<()> {
        let (layout, memory) = (self.layout, self.memory);
        let end_block = walk.blocks[walk.body.end_block().index()];
        let parent = layout.cf_node.parent.pointer(memory, layout.block.cf_node.address(end_block));
        if parent? != layout.body.cf_node.address(body) {
            return Err(Corrupt::Nonsense("the end block does not point back to its function"));
        }
        if List::new(layout, layout.block.instrs.address(end_block)).next(layout, memory)?.is_some()
        {
            let site = Site::Block(walk.function, walk.body.end_block());
            self.defect(Rule::ControlFlow, site, "the end block holds an instruction".into())
                .expected("an empty end block", "an instruction");
        }
        if !self.with_metadata {
            return Ok(());
        }
        if layout.block.body.exists() && self.nir.has_mesa_26_checks {
            for (id, &block) in walk.body.block_ids().zip(&walk.blocks) {
                if id != walk.body.end_block() && layout.block.body.pointer(memory, block)? != body
                {
                    let message = format!("{id} has a pointer to another function's impl");
                    self.defect(Rule::Function, Site::Block(walk.function, id), message)
                        .expected("the impl that holds it", "another impl");
                }
            }
        }
        for (index, (instr, &(address, def))) in
            walk.body.attached().iter().zip(&walk.instrs).enumerate()
        {
            let Some(number) = instr.def.filter(|_| def != 0).map(|def| def.number) else {
                continue;
            };
            let id = InstrId::new(index);
            if number >= walk.next_number {
                let limit = walk.next_number;
                let message = format!("%{number} is defined, but ssa_alloc is {limit}");
                self.defect(Rule::Metadata, Site::Instr(walk.function, id), message)
                    .expected(format!("an index below {limit}"), number)
                    .value(id);
            }
            // A parallel copy's entries stand for instructions, and point to the copy.
            if layout.def.parent.exists()
                && !matches!(instr.op, Op::Other(_))
                && layout.def.parent.peek_pointer(memory, def)? != address
            {
                let message = format!("the parent_instr of %{number} is another instruction");
                self.defect(Rule::BlockPointer, Site::Instr(walk.function, id), message)
                    .expected("the instruction that defines it", "another instruction")
                    .value(id);
            }
        }
        Ok(())
    }

    /// Checks the counts and indices that `valid` claims. The verifier checks `imm_dom` itself.
    pub(super) fn check_metadata(&mut self, walk: &BodyWalk, body: u64, valid: u64) -> Result<()> {
        let layout = self.layout;
        if !self.nir.has_mesa_25_checks {
            return Ok(());
        }
        if valid & layout.block_index_valid != 0 {
            let (stored, count) =
                (layout.body.block_count.peek(self.memory, body)?, walk.blocks.len() - 1);
            if stored != count as u64 {
                let message = format!(
                    "block indices are marked valid, but num_blocks is {stored} for {count} blocks"
                );
                self.defect(Rule::Metadata, Site::Function(walk.function), message)
                    .expected(count, stored);
            }
        }
        if valid & layout.dominance_valid != 0 {
            self.check_dominator_children(walk)?;
        }
        if valid & layout.instr_index_valid != 0
            && walk.body.structured
            && let Some(site) = self.find_unordered_index(walk)?
        {
            let message = "instruction indices are marked valid, but do not increase here".into();
            self.defect(Rule::Metadata, site, message)
                .expected("an index above the previous one", "an index that is not");
        }
        Ok(())
    }

    fn check_dominator_children(&mut self, walk: &BodyWalk) -> Result<()> {
        let blocks = &walk.body.blocks[..walk.body.end_block().index()];
        let mut counts = vec![0; walk.blocks.len()];
        blocks
            .iter()
            .filter_map(|block| block.stored_dominator)
            .for_each(|id| counts[id.index()] += 1);
        for (index, &block) in walk.blocks[..blocks.len()].iter().enumerate() {
            let (id, count) = (BlockId::new(index), counts[index]);
            let stored = self.layout.block.dom_child_count.peek(self.memory, block)?;
            // A wrong `imm_dom` changes two counts, and is the better finding.
            if stored != count && has_correct_dominators(walk) {
                let message = format!(
                    "dominance is marked valid, but {id} immediately dominates {count} blocks \
                     and num_dom_children is {stored}"
                );
                self.defect(Rule::Metadata, Site::Block(walk.function, id), message)
                    .expected(count, stored);
            }
            if stored != count {
                break;
            }
        }
        Ok(())
    }

    fn find_unordered_index(&self, walk: &BodyWalk) -> Result<Option<Site>> {
        let (layout, memory) = (self.layout, self.memory);
        let mut previous = None;
        let mut increases = |index: u64| previous.replace(index) < Some(index);
        for (id, &block) in walk.body.block_ids().zip(&walk.blocks[..walk.blocks.len() - 1]) {
            if !increases(layout.block.start_ip.peek(memory, block)?) {
                return Ok(Some(Site::Block(walk.function, id)));
            }
            for instr in walk.body.instr_ids(id) {
                if !matches!(walk.body[instr].op, Op::Other(_))
                    && !increases(layout.instr.index.peek(memory, walk.instrs[instr.index()].0)?)
                {
                    return Ok(Some(Site::Instr(walk.function, instr)));
                }
            }
            if !increases(layout.block.end_ip.peek(memory, block)?) {
                return Ok(Some(Site::Block(walk.function, id)));
            }
        }
        Ok(None)
    }
}

#[cold]
fn has_correct_dominators(walk: &BodyWalk) -> bool {
    let (body, dominance) = (&walk.body, nirscope_nir::Dominance::new(&walk.body));
    body.block_ids().filter(|&block| block != body.end_block()).all(|block| {
        dominance
            .immediate_dominator(block)
            .is_none_or(|real| body[block].stored_dominator == Some(real))
    })
}
