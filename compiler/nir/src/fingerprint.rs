//! A hash of what a shader does, blind to how its values are numbered.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use crate::{Shader, Variable};

impl Shader {
    /// Equal for two snapshots of one shader that differ only in numbering and metadata.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (self.workgroup_size, self.shared_size, self.scratch_size).hash(&mut hasher);
        (self.shared_is_aliased, self.shared_is_zeroed, self.float_controls).hash(&mut hasher);
        self.constant_data.hash(&mut hasher);
        for variable in &self.variables {
            // The name has no effect; every other field has.
            let Variable {
                name: _,
                ty,
                mode,
                owner,
                undeclared,
                descriptor_set,
                binding,
                location,
                driver_location,
                initializer,
                inline_sampler,
                flags,
                image_format,
            } = variable;
            (ty, mode, owner, undeclared, flags, image_format).hash(&mut hasher);
            (descriptor_set, binding, location, driver_location).hash(&mut hasher);
            (initializer, inline_sampler).hash(&mut hasher);
        }
        for (function, body) in self.bodies() {
            (function, &body.flow, &body.immediates).hash(&mut hasher);
            for instr in &body.instrs {
                (&instr.op, instr.def.map(|def| def.shape)).hash(&mut hasher);
            }
            for src in &body.srcs {
                (src.value, src.role).hash(&mut hasher);
            }
            for block in &body.blocks {
                block.instrs.end.hash(&mut hasher);
            }
        }
        hasher.finish()
    }
}
